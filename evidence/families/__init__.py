"""Many models at once. Start at ``comparison.py``."""
