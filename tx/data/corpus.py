"""SPECs → clean pairs."""

import difflib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tx.config import Config
from tx.data.readers.aligned import aligned_pairs
from tx.data.readers.delimited import csv_pairs, tsv_pairs
from tx.data.readers.demo import demo_pairs
from tx.data.readers.labels import in_language
from tx.data.readers.multi30k import multi30k_pairs
from tx.data.readers.records import jsonl_pairs, parquet_pairs
from tx.data.readers.spreadsheet import xlsx_pairs
from tx.data.readers.tfds import tfds_pairs
from tx.data.text import Pair, clean
from tx.errors import UserError
from tx.sections import DataConfig

__all__ = [
    "BLANK",
    "CORPUS_FORMAT",
    "Pair",
    "corpus",
    "describe_dropped",
    "held_out_spec",
    "is_tokenised",
    "languages",
    "read_pairs",
]

CORPUS_FORMAT = 2  # The format whose rules read and split a new run's corpus.
BLANK = "blank side"  # The reason for which a pair is dropped.
_BUILT_IN = {"demo": ("en", "zh"), "multi30k": ("en", "de"), "multi30k-tok": ("en", "de")}
_SPLITS = ("train", "valid", "test")
_TABLES = {
    ".tsv": tsv_pairs,
    ".txt": tsv_pairs,
    ".csv": csv_pairs,
    ".jsonl": jsonl_pairs,
    ".parquet": parquet_pairs,
    ".xlsx": xlsx_pairs,
}


def languages(spec: str) -> tuple[str, str] | None:
    """The default direction of a built-in corpus; None for any other SPEC."""
    return _BUILT_IN.get(spec.partition(":")[0])


def is_tokenised(spec: str) -> bool:
    """Whether the SPEC is a built-in corpus whose text is already tokenised."""
    return spec.removeprefix("tfds:").partition(":")[0] in ("multi30k-tok", "multi30k/tok")


def held_out_spec(spec: str, split: str) -> str:
    """A named corpus with no split means its training pairs, but not under data.valid or test."""
    if spec in _BUILT_IN:
        return f"{spec}:{split}"
    if re.fullmatch(r"tfds:[^:]+(:\d[^:]*)?", spec):
        return f"{spec}:{'validation' if split == 'valid' else split}"
    return spec


def read_pairs(
    specs: Sequence[str],
    data: DataConfig,
    counts: Counter[str] | None = None,
    corpus_format: int = CORPUS_FORMAT,
) -> Iterator[Pair]:
    """The clean pairs of the joined SPECs, in a stream. `counts` gains what is dropped, by reason.

    Faults that show without reading are raised by this call, and the others where they are met.
    """
    if not specs:
        raise UserError("Give a corpus, as in --data.train=train.en,train.de, or --preset=demo.")
    counts = Counter() if counts is None else counts
    corpora = [_cleaned(_open(spec, data, counts), spec, counts) for spec in specs]
    return (pair for corpus in corpora for pair in corpus)


def corpus(config: Config, dropped: Counter[str] | None = None) -> Iterator[Pair]:
    """Each pair of `data.train` as training reads it. `dropped` gains the counts, by reason."""
    return read_pairs(config.data.train, config.data, dropped)


def describe_dropped(counts: Mapping[str, int]) -> str:
    reasons = ", ".join(f"{count:,} ({reason})" for reason, count in counts.items() if count)
    return f"Dropped {reasons or 'none'}."


def _cleaned(pairs: Iterator[Pair], spec: str, counts: Counter[str]) -> Iterator[Pair]:
    has_pairs = False
    for source, target in pairs:
        source, target = clean(source), clean(target)
        if source and target:
            has_pairs = True
            yield source, target
        else:
            counts[BLANK] += 1
    if not has_pairs:
        raise UserError(f"{spec} has no pair with text on both sides. Check how it was exported.")


def _open(spec: str, data: DataConfig, counts: Counter[str]) -> Iterator[Pair]:
    """Checks the SPEC now, and returns a reader that has not started."""
    if spec.startswith("tfds:"):
        return tfds_pairs(spec, data)
    if languages(spec):
        return _built_in(spec, data)
    names = [spec] if os.path.exists(os.path.expanduser(spec)) else spec.split(",")  # noqa: PTH110, PTH111
    if len(names) > 2 or not all(name.strip() for name in names):
        raise UserError(
            f"{spec!r} is neither one table nor two aligned files (train.en,train.de). "
            "To join corpora, repeat --data.train."
        )
    first, *others = paths = [_existing(name.strip()) for name in names]
    if others:
        if any(_extension(path) in _TABLES.keys() - {".txt"} for path in paths):
            raise UserError(
                f"{spec}: a comma joins two aligned files of plain text, not tables. "
                "To join tables, repeat --data.train."
            )
        return aligned_pairs(first, others[0], data)
    if _extension(first) not in _TABLES:
        raise UserError(
            f"{spec} is not named as a table is ({', '.join(_TABLES)}). "
            f"If it holds one language, give both aligned files: {spec},OTHER."
        )
    return _TABLES[_extension(first)](first, data, counts)


def _extension(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _existing(name: str) -> Path:
    # A shell leaves the ~ after "=" or "," alone. Unlike Path's methods, these never raise.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        raise UserError(f"{name} is a folder. Give a table in it, or two aligned files: a.en,a.de.")
    if os.path.exists(path):  # noqa: PTH110
        return path
    if languages(name):
        raise UserError(f"A comma does not join {name} to other corpora: repeat --data.train.")
    corpus, colon, split = name.lower().partition(":")
    nearest = difflib.get_close_matches(corpus, _BUILT_IN, n=1, cutoff=0.7)
    hint = f" Did you mean the built-in corpus {nearest[0]}{colon}{split}?" if nearest else ""
    raise UserError(f"There is no file {name}.{hint}")


def _built_in(spec: str, data: DataConfig) -> Iterator[Pair]:
    name, _, split = spec.partition(":")
    split, codes = split or "train", _BUILT_IN[name]
    if split not in _SPLITS:
        raise UserError(f"{name} has no split {split}. Give {name}:train, :valid or :test.")

    def fits(source: int) -> bool:
        sides = (data.source, source), (data.target, 1 - source)
        return all(code is None or in_language(codes, code) == [place] for code, place in sides)

    if not fits(0) and not fits(1):
        raise UserError(
            f"{name} translates between {codes[0]} and {codes[1]}, "
            "so --data.source and --data.target must be those."
        )
    if name == "demo":
        pairs = iter(demo_pairs(split))
    else:
        pairs = multi30k_pairs(split, tokenised=is_tokenised(spec))
    return pairs if fits(0) else ((target, source) for source, target in pairs)
