"""A referee's questions about finished fits: priors, calibration, hypotheses, averages and fit.

Each question has one file, named after it, and none depends on another's answer. Start at
``sensitivity.py``.
"""
