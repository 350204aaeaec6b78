"""Sequential Monte Carlo, from the prior to chains that hold every mode and tail.

Start at ``population.py``, which is one whole run. It tempers (``tempering.py``) with the moves of
``moves.py``, and then searches for what tempering lost (``modes.py``, ``tails.py``).
The numbers that tune them all are in ``settings.py``.
"""
