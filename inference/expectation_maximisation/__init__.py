"""Maximum likelihood with missing data or latent variables, by the EM algorithm.

Start at ``algorithm.py``. ``expectation.py`` is the E step, and ``iteration.py`` the loop.
"""
