"""Two files, in which line n of one translates line n of the other."""

import re
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path

from tx.data.readers.labels import in_language
from tx.data.text import Pair, clean, read_lines
from tx.errors import UserError
from tx.sections import DataConfig

_SAMPLE = 20  # First lines that show whether a file is really a table.


def aligned_pairs(first: Path, second: Path, data: DataConfig) -> Iterator[Pair]:
    """The pairs of two files. The first is the source, unless their names say the opposite."""
    if _named_in_reverse(first, second, data):
        first, second = second, first
    rows = zip_longest(read_lines(first, data.encoding), read_lines(second, data.encoding))
    head = list(islice(rows, _SAMPLE))
    inner = [line.strip() for row in head for line in row if line and line.strip()]
    if len(inner) > 2 and all("\t" in line for line in inner):
        raise UserError(
            f"{first} and {second} have a tab in every line, as tables do. To join two tables, "
            "repeat --data.train; aligned files hold nothing but one sentence a line."
        )
    shared = surplus = 0
    uneven = first_is_longer = False
    for source, target in chain(head, rows):
        if source is not None and target is not None:
            shared += 1
            yield source, target
        else:  # Blank lines at the end of one file shift nothing.
            surplus += 1
            uneven = uneven or bool(clean(source or target or ""))
            first_is_longer = target is None
    if uneven:
        lengths = (shared + surplus, shared) if first_is_longer else (shared, shared + surplus)
        raise UserError(
            f"{first} has {lengths[0]} lines, but {second} has {lengths[1]}. "
            "Line n of one must translate line n of the other."
        )


def _named_in_reverse(first: Path, second: Path, data: DataConfig) -> bool:
    """As train.de,train.en is when the source is English."""
    stems = (re.sub(r"(\.txt)?(\.gz)?$", "", path.name.lower()) for path in (first, second))
    labels = [re.split(r"[._]", stem)[-1] for stem in stems]
    found = in_language(labels, data.source), in_language(labels, data.target)
    return found in (([1], [0]), ([1], []), ([], [0]))
