"""The maximum of a posterior or a likelihood, and whether it is a true peak.

Start at ``optimum.py``. The samplers use ``lbfgs.py`` too, to find modes.
"""
