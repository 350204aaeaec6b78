"""Where the mass of a cluster lies, from the shapes of the galaxies behind it.

Start at ``study.py``. The models are in ``models/abell.py``; ``report.py`` has the figures and
wording.
"""
