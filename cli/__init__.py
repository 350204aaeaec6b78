"""The ``bayeszoo`` command: argument parsing and terminal output, nothing else."""

from .app import main

__all__ = ["main"]
