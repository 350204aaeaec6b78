"""The mean lifetime from censored records, by EM and by the evidence for each distribution.

Start at ``study.py``. The model is ``models/light_bulbs.py``; ``checks.py`` tests the fit, and
``report.py`` has the figures and wording.
"""
