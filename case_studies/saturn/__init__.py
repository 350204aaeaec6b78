"""What a blurred image shows, and which of its features are real.

Start at ``study.py``. The model is ``models/saturn.py``; ``report.py`` has the figures and wording.
"""
