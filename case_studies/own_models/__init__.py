"""``bayeszoo compare FILE.py``: the study whose models come from a file of the user's.

Start at ``study.py``. ``hypotheses.py`` tests orders and intervals, and ``report.py`` has the
figures and wording.
"""

from .study import models_in

__all__ = ["models_in"]
