"""Whether a bump in a mass spectrum is a peak, with the look-elsewhere effect in the prior.

Start at ``study.py``. The model is ``models/pentaquark.py``; ``report.py`` has the figures and
wording.
"""
