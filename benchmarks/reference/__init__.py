"""Models whose evidence is known without sampling them, for the tests and the benchmarks.

Start at ``suite.py``. Each problem is a function that returns a model and its log evidence.
"""
