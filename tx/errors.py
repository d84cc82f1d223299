"""The exception that means "change your input", as opposed to a fault in tx."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class UserError(ValueError):
    """A mistake in a setting, file or workdir. Its message names the cause and what to do."""


class WorkdirError(UserError):
    """A workdir is locked or its disk is full. The same command may succeed later."""


class MissingPlugin(UserError):
    """A name is unknown that a plug-in could bring."""

    def __init__(self, mistake: str, needed: str = "") -> None:
        super().__init__(mistake + " If it is a plug-in's, give --plugin=FILE." * bool(needed))
        self.needed = needed


@contextlib.contextmanager
def needing_plugins(folder: str) -> Iterator[None]:
    """For reading stored settings, in which an unknown name is no misspelling."""
    try:
        yield
    except MissingPlugin as error:
        raise UserError(
            f"{folder} needs the plug-in that adds {error.needed}. "
            "Give --plugin=FILE, or call tx.load_plugin(FILE) first."
        ) from None


def suggestion(wrong: str, names: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence, with a space before it, that offers a name near the misspelt one, if any is."""
    # "dropout" should find model.dropout, so a name also goes by its last part.
    full = {short: name for name in names for short in (name.rpartition(".")[2], name)}
    nearest = difflib.get_close_matches(wrong.lower(), full, n=1, cutoff=cutoff)
    return f" Did you mean {full[nearest[0]]}?" if nearest else ""
