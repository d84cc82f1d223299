"""Files with a line for each row of a test set: further references, and a system's translations."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from tx.config.directions import UNNAMED, Direction
from tx.config.sections import DataConfig
from tx.data.readers.sgml import read_sentences
from tx.data.text import clean, clean_target
from tx.errors import UserError
from tx.evaluation.tokenizers import tokenizer_for
from tx.runtime.messages import quote, warn
from tx.storage.outputs import check_writable, new_file, output_path
from tx.translation.scored_pairs import ScoredPairs, given_sets


def with_references(
    sets: list[ScoredPairs], files: Sequence[str], encoding: str
) -> list[ScoredPairs]:
    if not files:
        return sets
    if len(sets) > 1:
        raise UserError(
            f"`references` suits one set, and here are {len(sets)}. Name one in `test`."
        )
    (pairs,) = sets
    further = (_by_set(file, _read(file, encoding), sets, "`references`=")[0] for file in files)
    references = [*pairs.references, *([clean(x) or None for x in lines] for lines in further)]
    return [pairs._replace(references=references)]


def sets_without_a_run(
    data: DataConfig, test: Sequence[str], references: Sequence[str], asked: Direction
) -> list[ScoredPairs]:
    """Those of `test`, or else the one that the first of `references` makes."""
    if test:
        return with_references(given_sets(data, [UNNAMED], test, asked), references, data.encoding)
    first, *further = references
    return with_references([_set_of_references(first, data, asked)], further, data.encoding)


def _set_of_references(file: str, data: DataConfig, direction: Direction) -> ScoredPairs:
    """A test set whose sources are not known."""
    lines = _read(file, data.encoding)
    if not (targets := [line for line in lines if line]):
        raise UserError(f"`references`={file} has no text.")
    blank_rows = [row for row, line in enumerate(lines) if not line]
    if inner := len(blank_rows) - next(i for i, line in enumerate(reversed(lines)) if line):
        warn(f"{file}: {inner:,} dropped (blank), and not scored.")
    tokenizer = data.bleu_tokenizer or tokenizer_for(direction.target, targets)
    pairs = [("", target) for target in targets]
    return ScoredPairs("test", pairs, [targets], tokenizer, Path(file).name, direction, blank_rows)


def separate_files(names: Sequence[str]) -> list[str]:
    """A name may be several with commas between them, unless a file is called so."""
    return [part for name in names for part in ([name] if _is_there(name) else name.split(","))]


def _is_there(name: str) -> bool:
    return os.path.exists(os.path.expanduser(name))  # noqa: PTH110, PTH111


def read_hypotheses(files: Sequence[str], sets: Sequence[ScoredPairs]) -> list[list[str]]:
    """For each set, the translation of each pair. The files are UTF-8, as tx writes them."""
    by_set = []
    for file, own in _groups(files, sets):
        if len(files) > 1:
            _check_order(file, own[0], sets)
        by_set += _by_set(file, _read(file, remedy="Save it as UTF-8."), own, "")
    for pairs, lines in zip(sets, by_set, strict=True):
        if list(map(clean, lines)) == [source for source, _ in pairs.pairs]:
            warn(f"The translations of {pairs.name} in {', '.join(files)} are just its sources.")
    return by_set


def _check_order(file: str, pairs: ScoredPairs, sets: Sequence[ScoredPairs]) -> None:
    """Sets that translate the same sentences have as many lines, so only a name can tell."""
    words = set(re.split(r"[._]", Path(file).name.casefold()))
    named = [
        s for s in sets if words & {s.name.casefold(), (s.direction.target or s.name).casefold()}
    ]
    if named and pairs not in named:
        raise UserError(
            f"{file} is named for the set {named[0].name}, but stands in the place of "
            f"{pairs.name}. Give the files in this order: {', '.join(each.name for each in sets)}."
        )
    quote(f"Scoring {file} on {pairs.name}.")


def check_outputs(files: Sequence[str], sets: Sequence[ScoredPairs], read: Sequence[Path]) -> None:
    """Before any translating. `read` are the files that must not be overwritten."""
    if len({Path(file).expanduser().resolve() for file in files}) < len(files):
        raise UserError("`output` names one file twice.")
    for file, _ in _groups(files, sets):
        path = output_path("output", file)
        if path.is_dir() or (path.is_file() and any(map(path.samefile, read))):
            what = "is a folder" if path.is_dir() else "would overwrite a corpus or a scored file"
            raise UserError(f"`output`={file} {what}. Give another name.")
        if not path.exists():
            check_writable("output", path)
            path.parent.mkdir(parents=True, exist_ok=True)


def write_hypotheses(
    files: Sequence[str], sets: Sequence[ScoredPairs], translations: Sequence[Sequence[str]]
) -> None:
    """As `read_hypotheses` reads them. A row that gave no pair gets a blank line."""
    by_set = iter(translations)
    for file, own in _groups(files, sets):
        with new_file("output", file) as output:
            for pairs in own:
                lines = dict(zip(pairs.rows, next(by_set), strict=True))
                output.writelines(f"{lines.get(i, '')}\n".encode() for i in range(pairs.row_count))


def _groups(
    files: Sequence[str], sets: Sequence[ScoredPairs]
) -> list[tuple[str, Sequence[ScoredPairs]]]:
    """One file holds all the sets in turn, or each set has its own."""
    if len(files) == 1:
        return [(files[0], sets)]
    if files and len(files) != len(sets):
        raise UserError(
            f"{', '.join(files):.200}: these are {len(files):,} files for the pairs of "
            f"{', '.join(each.name for each in sets)}. Give the path of one file for each set, or "
            "of one for all."
        )
    return [(file, [pairs]) for file, pairs in zip(files, sets, strict=False)]


def _read(file: str, encoding: str = "utf-8", **options: str) -> list[str]:
    return list(map(clean_target, read_sentences(Path(file).expanduser(), encoding, **options)))


def _by_set(file: str, lines: list[str], sets: Sequence[ScoredPairs], role: str) -> list[list[str]]:
    """Blank lines at the end, of the file or of the test files, shift nothing."""
    count, last = sum(pairs.row_count for pairs in sets), sets[-1]
    if any(lines[count:]) or len(lines) <= count - last.row_count + last.rows[-1]:
        names = f" ({', '.join(pairs.name for pairs in sets)})" * (len(sets) > 1)
        raise UserError(
            f"{role}{file} has {len(lines):,} lines for {count:,} pairs{names}. Give one line for "
            "each; if the test files have blank lines, name those files with `test`."
        )
    by_set, start = [], 0
    for pairs in sets:
        by_set.append([lines[start + row] for row in pairs.rows])
        start += pairs.row_count
    return by_set
