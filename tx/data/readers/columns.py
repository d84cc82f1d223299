"""Which two columns hold the source and the target."""

from collections.abc import Sequence

from tx.data.readers.labels import in_language, in_role, named
from tx.data.text import clean
from tx.errors import UserError
from tx.sections import DataConfig

Places = tuple[int, int]  # Of the source and the target, from 0.


def _given(data: DataConfig) -> list[str]:
    """The two halves of data.columns, or nothing if it is unset."""
    if data.columns is None:
        return []
    halves = [clean(half) for half in data.columns.split(",")]
    if len(halves) != 2 or not all(halves) or halves[0].casefold() == halves[1].casefold():
        raise UserError(
            f"--data.columns={data.columns} must be two different columns, "
            "by name or by number from 1: english,chinese or 2,3."
        )
    return halves


def numbered_places(data: DataConfig) -> Places | None:
    """The columns, if data.columns gives both by number."""
    halves = _given(data)
    if not halves or not all(half.isdecimal() for half in halves):
        return None
    source, target = (int(half) - 1 for half in halves)
    if min(source, target) < 0:
        raise UserError(f"--data.columns={data.columns}: columns are numbered from 1.")
    return source, target


def candidates(labels: Sequence[str], data: DataConfig) -> tuple[list[int], list[int]] | None:
    """The labels that fit each side: by name in data.columns, else by language, else by role."""
    if _given(data) and not numbered_places(data):
        source, target = _given(data)
        ways = [(named(labels, source), named(labels, target))]
    else:
        by_language = in_language(labels, data.source), in_language(labels, data.target)
        ways = [by_language, (in_role(labels, 0), in_role(labels, 1))]
    return next((way for way in ways if all(way) and len({*way[0], *way[1]}) > 1), None)


def choose(labels: Sequence[str], data: DataConfig, where: str) -> Places:
    """The columns among these labels, or a refusal that lists them."""
    if places := numbered_places(data):
        if max(places) >= len(labels):
            raise missing(labels, data, where)
        return places
    found = candidates(labels, data)
    if found is None:
        raise missing(labels, data, where)
    sources, targets = found
    if len(sources) > 1 or len(targets) > 1:
        raise UserError(
            f"{where}: more than one column fits a side, among {listing(labels)}. "
            f"Choose by number, as in --data.columns={sources[0] + 1},{targets[-1] + 1}."
        )
    return sources[0], targets[0]


def missing(labels: Sequence[str], data: DataConfig, where: str) -> UserError:
    """The refusal of a header that lacks the columns asked for."""
    found = f"the columns are {listing(labels)}"
    if data.columns:
        return UserError(f"{where}: --data.columns={data.columns} does not fit; {found}.")
    if data.source and data.target:
        return UserError(
            f"{where}: no columns for {data.source} and {data.target}; {found}. "
            "Name two with --data.columns=SOURCE,TARGET."
        )
    return UserError(
        f"{where}: {found}. Choose two with --data.source and --data.target, "
        "or with --data.columns=SOURCE,TARGET."
    )


def listing(labels: Sequence[str]) -> str:
    """Labels as a message shows them: short, since they may be sentences."""
    shown = [label if len(label) <= 30 else label[:29] + "…" for label in map(clean, labels)]
    return ", ".join(map(repr, shown[:20])) + (", …" if len(shown) > 20 else "") or "none"
