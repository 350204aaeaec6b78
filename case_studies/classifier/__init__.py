"""Which predictors matter, and whether logistic regression or naive Bayes predicts better.

Start at ``study.py``. The models are in ``models/classifiers.py``; ``report.py`` has the figures
and wording.
"""
