"""Files for ``bayeszoo compare``: each holds a model, its rivals and a small public data set.

Start at ``local_level.py``, the shortest.
"""
