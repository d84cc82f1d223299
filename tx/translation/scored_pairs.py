"""The pairs that a run is scored on: its own, or the user's files."""

import itertools
import os
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tx.config.sections import DataConfig
from tx.data.corpus import BLANK, Pair, held_out_spec, is_tokenised, read_pairs
from tx.data.fingerprints import Sources
from tx.data.prepared import content_of
from tx.data.readers.sgml import read_sentences
from tx.data.text import clean
from tx.errors import UserError
from tx.evaluation import metrics
from tx.runtime.messages import warn
from tx.storage.workdir import Workdir


class ScoredPairs(NamedTuple):
    """A test set: its pairs, their references, and how BLEU splits them into words."""

    split: str
    pairs: list[Pair]
    references: metrics.References  # The pairs' targets, then any further translations.
    tokenizer: str  # sacreBLEU's.

    @property
    def sources(self) -> Sources:
        return Sources(source for source, _ in self.pairs)

    def only(self, kept: Iterable[bool]) -> "ScoredPairs":
        pairs, *references = (
            list(itertools.compress(each, kept)) for each in (self.pairs, *self.references)
        )
        return self._replace(pairs=pairs, references=references)  # type: ignore[arg-type]


def stored_pairs(
    folder: Workdir, data: DataConfig, split: str | None = None, references: Sequence[Path] = ()
) -> ScoredPairs:
    """A split that the workdir keeps: by default its test pairs, or else its validation pairs."""
    origin = folder.read_origin()
    has_test = origin["corpus"]["test"] != content_of([])
    split = split or ("test" if has_test else "valid")
    if split == "test" and not has_test:
        raise UserError(f"{folder.name} has no test pairs. Give `test` some pairs to score.")
    if origin["corpus"][split] == content_of([]):  # An imported model.
        raise UserError(f"{folder.name} keeps no pairs to score on. Give `test` some.")
    pairs = folder.read_pairs(split)
    if content_of(pairs) != origin["corpus"][split]:
        raise UserError(
            f"{split}.jsonl in {folder.name} has changed. Give `test` some pairs to score."
        )
    texts = _all_references(dict(enumerate(pairs)), len(pairs), references, data)
    if (tokenizer := origin["bleu_tokenizers"][split]) == "13a":  # Format 1 took it for Thai, too.
        tokenizer = metrics.tokenizer_for(data.target, [target for _, target in pairs])
    return ScoredPairs(split, pairs, texts, data.bleu_tokenizer or tokenizer)


def given_pairs(
    data: DataConfig, test: str | os.PathLike[str], references: Sequence[Path] = ()
) -> ScoredPairs:
    """The pairs of the SPEC `test`."""
    rows, row_count = read_rows(os.fspath(test), data)
    pairs, texts = list(rows.values()), _all_references(rows, row_count, references, data)
    tokenizer = bleu_tokenizer(data, os.fspath(test), [target for _, target in pairs])
    return ScoredPairs("test", pairs, texts, tokenizer)


def warn_of_stored_layout(data: DataConfig, given: Container[str]) -> None:
    """For new files, which are read as the run's corpus was."""
    for name in "columns", "encoding":
        if name not in given and (value := getattr(data, name)) != getattr(DataConfig, name):
            warn(
                f"Reading with the run's `data.{name}`={value}. Give another if these files differ."
            )


def bleu_tokenizer(data: DataConfig, spec: str | None, references: Sequence[str]) -> str:
    """sacreBLEU's tokeniser for pairs from `spec` or, without one, from the training corpus."""
    if data.bleu_tokenizer:
        return data.bleu_tokenizer
    if all(map(is_tokenised, [spec] if spec else data.train)):
        return "none"
    return metrics.tokenizer_for(data.target, references)


def _all_references(
    rows: dict[int, Pair], row_count: int, paths: Sequence[Path], data: DataConfig
) -> metrics.References:
    further = (_read_references(path, list(rows), row_count, data) for path in paths)
    return [[target for _, target in rows.values()], *further]


def read_rows(spec: str, data: DataConfig) -> tuple[dict[int, Pair], int]:
    """The pairs under their row's index, which counts blank rows too, and the number of rows."""
    dropped: Counter[str] = Counter()
    pairs = read_pairs([held_out_spec(spec, "test")], data, dropped)
    rows = {i + dropped[BLANK]: pair for i, pair in enumerate(pairs)}
    for reason, count in dropped.items():
        warn(f"{spec}: {count:,} dropped ({reason}), and not scored.")
    return rows, len(rows) + dropped[BLANK]


def _read_references(
    path: Path, kept: list[int], row_count: int, data: DataConfig
) -> list[str | None]:
    lines = [clean(line) or None for line in read_sentences(path.expanduser(), data.encoding)]
    while len(lines) > row_count and lines[-1] is None:
        lines.pop()
    if len(lines) != row_count:
        raise UserError(
            f"`references`={path} has {len(lines):,} lines for {row_count:,} pairs. Give one line "
            "for each; if the test files have blank lines, name those files with `test`."
        )
    return [lines[i] for i in kept]
