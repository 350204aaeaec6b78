"""Gibbs sampling, with each full conditional derived from the model's graph.

Start at ``sampler.py``. It uses ``conjugate.py`` where it can, and otherwise ``updates.py``.
"""
