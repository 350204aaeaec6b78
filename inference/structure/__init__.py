"""What a model's graph lets us sum or integrate, so that the sampler has less to do.

Start at ``reduction.py``, which chooses how to integrate out a model's effects: exactly
(``gaussian.py``), by quadrature (``groups.py``) or by a change of variables (``sites.py``).
``importance.py`` samples what is left. For tempering, ``collapsed.py`` removes a few linear
coefficients, and ``labels.py`` the copies of a mode that differ in the order of its components.
"""
