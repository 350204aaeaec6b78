"""How the Gibbs sampler finds a marginal, and whether groups of trials share a rate.

Start at ``study.py``. The models are in ``models/beta_binomial.py``; ``lessons.py`` has the worked
examples of Casella and George, and ``report.py`` the figures and wording for the groups.
"""
