"""What degree of polynomial the data support, by the evidence and by AIC and BIC.

Start at ``study.py``. The model is ``models/polynomial.py``; ``exact.py`` has the closed forms, and
``report.py`` the figures and wording.
"""
