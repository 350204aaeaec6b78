"""What a model's graph lets us sum or integrate, so that the sampler has less to do.

``collapsed.py`` removes linear coefficients, and ``labels.py`` the copies of a mode that differ
only in the order of exchangeable components. Start at either.
"""
