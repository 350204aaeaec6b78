"""How many lines are in a spectrum, of what shape, and where.

Start at ``study.py``, which fits the candidates that ``search.py`` proposes in each window of the
spectrum. The model is ``models/spectral_lines.py``; ``report.py`` has the figures and wording.
"""
