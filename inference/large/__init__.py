"""Models with too many unknowns for a matrix: their mode, their curvature and their draws.

Everything here needs only gradients. Start at ``ascent.py``, then ``curvature.py``.
"""
