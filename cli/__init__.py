"""The ``bayeszoo`` command: argument parsing and terminal output, nothing else.

Start at ``app.py``. ``study_command.py`` makes a command of each study from its options.
"""

from .app import main

__all__ = ["main"]
