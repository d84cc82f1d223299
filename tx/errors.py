"""The one exception that means "change your input", as opposed to a fault in tx."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in a setting, file or workdir. Its message names the cause and what to do."""


def suggestion(wrong: str, names: Iterable[str]) -> str:
    """A sentence that offers the name nearest to a misspelt one."""
    (nearest,) = difflib.get_close_matches(wrong.lower(), list(names), n=1, cutoff=0)
    return f"Did you mean {nearest}?"
