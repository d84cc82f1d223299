"""Two files, in which line n of one translates line n of the other."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from tx.config.sections import DataConfig
from tx.data.identification import identified, is_latin
from tx.data.readers import direction, sgml
from tx.data.readers.contents import has_letters
from tx.data.readers.delimited import BARS
from tx.data.readers.direction import Reading, directed, names_disagree, peek, tell_once
from tx.data.readers.labels import given_languages, languages_of_files
from tx.data.text import LIST_EACH, File, Pair, clean, read_lines
from tx.errors import UserError

_SAMPLE = 20  # First lines that show whether a file is really a table.


def aligned_pairs(first: File, second: File, data: DataConfig, counts: Counter[str]) -> Reading:
    """The pairs of two files. The first is the source, unless names or scripts say the opposite."""
    names = f"{first} and {second}"
    (head, lines), (other_head, others) = (
        peek(read_lines(p, data.encoding)) for p in (first, second)
    )
    inner = [line.strip() for line in head[:_SAMPLE] + other_head[:_SAMPLE] if line.strip()]
    has_tabs = len(inner) > 2 and all("\t" in line for line in inner)
    if has_tabs or (_holds_pairs(head) and _holds_pairs(other_head)):
        raise UserError(
            f"{names} have {'a tab' if has_tabs else BARS} in every line, as tables do. To join "
            f"two tables, {LIST_EACH}. Aligned files hold nothing but one sentence a line."
        )
    segments = None
    if sgml.has_segments(head):
        segments = sgml.segments(lines, first)
        lines = (text for _, text in segments)
    if sgml.has_segments(other_head):
        theirs = sgml.segments(others, second)
        others = (
            text for _, text in (sgml.in_order_of(segments, theirs, names) if segments else theirs)
        )
    pairs = _zipped(lines, others, first, second)
    if sgml.has_talks(head) and sgml.has_talks(other_head):
        pairs = _without_markup(pairs, counts)
    stated = languages_of_files(first, second, given_languages(data))
    if any(stated) and not all(stated) and given_languages(data):
        sample, pairs = peek(pairs)
        hinted, stated = stated, direction.checked(stated, direction.sides_of(sample))
        if stated != hinted:
            stated = None, None
        elif direction.reversed_by_names(stated, data):
            remedy = "If that is wrong, put each file's language in its name."
            direction.tell_turned_by_name(f"{first},{second}", stated, remedy)
    if all(stated) and names_disagree(stated, data):
        asked = " and ".join(given_languages(data))
        remark = f"{names} are named for {stated[0]} and {stated[1]}, not for {asked}."
        tell_once(remark, is_warning=True)
    remedy = f"If so, give {second},{first}; if not, put each file's language in its name."
    return directed(pairs, stated, data, f"{first},{second}", remedy)


def _holds_pairs(head: Sequence[str]) -> bool:
    """Whether bars part two languages in every line, and not a sentence from its context."""
    rows = [line.split(BARS) for line in head if line.strip()]
    if not rows or min(map(len, rows)) < 2:
        return False
    left, right = direction.sides_of([(row[0], row[1]) for row in rows])
    if not has_letters(list(left)) or not has_letters(list(right)):
        return False
    languages = {identified(left), identified(right)} - {None}
    return len(languages) == 2 or is_latin(left) != is_latin(right)


def _zipped(
    lines: Iterable[str], others: Iterable[str], first: File, second: File
) -> Iterator[Pair]:
    shared = surplus = 0
    uneven = first_is_longer = False
    for source, target in zip_longest(lines, others):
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


def _without_markup(pairs: Iterable[Pair], counts: Counter[str]) -> Iterator[Pair]:
    for pair in pairs:
        if all(map(sgml.is_about_a_talk, pair)):
            counts["markup"] += 1
        else:
            yield pair
