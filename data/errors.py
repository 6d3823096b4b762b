"""The one error for bad input, and the one warning for input that was left out."""


class InputError(ValueError):
    """Input that cannot be used. The message names the file, row or argument, and the remedy."""


class InputWarning(UserWarning):
    """Input that was usable only in part. The message counts what was left out."""
