"""What each of PyMC's distributions means: its density, its coordinates and its draws.

Start at ``families.py``, the table of what we know about each. ``densities.py`` builds a variable's
log density from it, and ``charts.py`` gives the variable unbounded coordinates.
"""
