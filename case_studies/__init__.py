"""Worked examples, each a script that goes from data to a report.

Each study is a folder: start at its ``study.py``. ``toolkit/`` is what they share, ``catalogue.py``
lists them, and ``editing.py`` copies one for a user to edit.

Importing this package does not import PyMC; running a study does.
"""

from .catalogue import STUDIES, Study, load_study

__all__ = ["STUDIES", "Study", "load_study"]
