"""The exception that means "change your input", as opposed to a fault in tx."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in a setting, file or workdir. Its message names the cause and what to do."""


class WorkdirError(UserError):
    """A workdir is locked or its disk is full. The same command may succeed later."""


def suggestion(wrong: str, names: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence, with a space before it, that offers a name near the misspelt one, if any is."""
    # "dropout" should find model.dropout, so a name also goes by its last part.
    full = {short: name for name in names for short in (name.rpartition(".")[2], name)}
    nearest = difflib.get_close_matches(wrong.lower(), full, n=1, cutoff=cutoff)
    return f" Did you mean {full[nearest[0]]}?" if nearest else ""
