"""Many models at once: their probabilities, each with its error.

Start at ``comparison.py``.
"""
