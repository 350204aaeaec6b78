"""The error for a question that has no answer."""


class EvidenceError(ValueError):
    """The model, as written, has no such number. The message names the variable and the remedy."""
