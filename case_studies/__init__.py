"""Worked examples, each a script that goes from data to a report.

Importing this package does not import PyMC; running a study does.
"""

from .catalogue import STUDIES, Study, load_study

__all__ = ["STUDIES", "Study", "load_study"]
