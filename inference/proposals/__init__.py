"""Normalised densities fitted to points, for moves to draw from and for the bridge to end on.

Start at ``choice.py``, which picks the one that best predicts held-out draws.
"""
