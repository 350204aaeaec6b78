"""The one exception for input that the user can correct."""


class InputError(ValueError):
    """A file, column or option that cannot be used. The message is one line naming the cause."""
