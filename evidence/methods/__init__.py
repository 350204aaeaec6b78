"""The estimators of log Z, one a file. Each takes a compiled model and returns a ``Finding``.

Start at ``choice.py``, which picks one, and then ``tempered.py``, the default.
"""
