"""Format unexpected exceptions for the server's log."""

import traceback


def format_redacted_traceback(error: BaseException) -> str:
    """Return the stack and type of `error`. Its message is omitted: it may contain user ids."""
    stack = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{stack}{type(error).__qualname__}"
