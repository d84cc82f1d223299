"""The exception that means "change your input", as opposed to a fault in tx, and tx's warning.

A message puts the names of settings and arguments in backticks. A Python caller reads the bare
name, and the command line spells it its own way.
"""

import contextlib
import copyreg
import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# A name stands apart, so backticks inside a word or a path are the user's own.
_NAME = re.compile(r"(?<![^\s(])`([a-z][a-z0-9_.*]*)`(?![\w/\\-]|\.\w)")
_LOAD_IT = "load its file with `tx.load_plugin`."
_spellings: list[Callable[[str], str]] = [str]  # The last one counts.


def spelled(message: str) -> str:
    """The message, with each name in backticks as this caller would write it."""
    return _NAME.sub(lambda name: _spellings[-1](name[1]), message)


def spelling() -> Callable[[str], str]:
    """How this caller writes a name, for a process that speaks on its behalf."""
    return _spellings[-1]


@contextlib.contextmanager
def names_spelled_by(spelling: Callable[[str], str]) -> Iterator[None]:
    """Within this, messages show `spelling(name)` for each name."""
    _spellings.append(spelling)
    try:
        yield
    finally:
        _spellings.pop()


class UserError(ValueError):
    """A mistake in a setting, file or workdir. Its message names the cause and what to do.

    Args:
        message: The cause and the remedy. A plug-in may raise it too: the command line then prints
            the message, with no traceback.

    Example:
        >>> try:
        ...     tx.load("no/such/run")
        ... except tx.UserError as error:
        ...     print(error)
    """

    def __init__(self, message: str) -> None:
        super().__init__(spelled(message))

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling must not call `__init__`, whose arguments differ between subclasses.
        return copyreg.__newobj__, (type(self), *self.args), self.__dict__  # type: ignore[attr-defined]


class TxWarning(UserWarning):
    """The category of tx's warnings, such as that a line was too long or a checkpoint is damaged.

    Each points at your own call, and is shown every time that its cause comes up.

    Example:
        >>> warnings.simplefilter("ignore", tx.TxWarning)  # Or "error", to raise them.
    """


class WorkdirError(UserError):
    """A workdir is locked or its disk is full. The same call may succeed later."""


class MissingPlugin(UserError):
    """A name is unknown that a plug-in could bring."""

    def __init__(self, mistake: str, needed: str = "") -> None:
        super().__init__(mistake + f" If it is a plug-in's, {_LOAD_IT}" * bool(needed))
        self.needed = needed


@contextlib.contextmanager
def needing_plugins(folder: str) -> Iterator[None]:
    """For reading stored settings, in which an unknown name is no misspelling."""
    try:
        yield
    except MissingPlugin as error:
        raise UserError(
            f"{folder} needs the plug-in that adds {error.needed}: {_LOAD_IT}"
        ) from None


def suggestion(wrong: str, names: Iterable[str], cutoff: float = 0.7) -> str:
    """A sentence, with a space before it, that offers a name near the misspelt one, if any is."""
    # "dropout" should find model.dropout, so a name also goes by its last part.
    full = {short: name for name in names for short in (name.rpartition(".")[2], name)}
    nearest = difflib.get_close_matches(wrong.lower(), full, n=1, cutoff=cutoff)
    return f" Did you mean {full[nearest[0]]}?" if nearest else ""
