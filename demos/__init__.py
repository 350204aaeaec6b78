"""Teaching notebooks for marimo. Listing them imports neither marimo nor PyMC.

Each is the module of the same name, and defines a ``LESSON`` and an ``experiment`` that takes the
lesson's controls as keywords.

Start at ``lesson.py``, which they share, and then ``occam.py``.
"""

DEMOS = {
    "occam": "Widen the prior: the best fit stays and the evidence falls",
    "gibbs": "The chain's staircase, and its histogram settling on the exact marginal",
    "em": "Each Q function touching the likelihood, and what missing data cost",
    "lines": "Move two lines together, or add noise, until the evidence gives one up",
    "bumps": "Pure background throws up 3 sigma bumps; the Bayes factor is unimpressed",
    "estimators": "Laplace, Savage-Dickey, tempering and nested sampling, and what breaks each",
    "deconvolution": "Richardson-Lucy amplifying noise, beside the alpha that the evidence picks",
    "lensing": "Drag a mass, watch the galaxies shear, then recover it",
}
