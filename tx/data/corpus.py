"""Reads the pairs of a SPEC: the name of a corpus, as a file, two files or a built-in one."""

import dataclasses
import difflib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from tx.config.languages import any_language
from tx.config.sections import DataConfig
from tx.config.specs import parse_spec, unknown_option
from tx.data.readers import format_1, formats
from tx.data.readers.demo import demo_pairs
from tx.data.readers.labels import in_language
from tx.data.readers.multi30k import SHA256, multi30k_pairs
from tx.data.readers.records import record_pairs
from tx.data.readers.tfds import tfds_identity, tfds_pairs
from tx.data.text import LIST_EACH, Pair, clean, clean_target
from tx.errors import UserError
from tx.runtime.cache import checksum
from tx.runtime.extras import MissingExtra
from tx.runtime.messages import silenced

__all__ = [
    "BLANK",
    "CORPUS_FORMAT",
    "Pair",
    "describe_dropped",
    "files_of",
    "held_out_spec",
    "identity",
    "is_tokenised",
    "languages",
    "read_pairs",
    "stated_languages",
]

CORPUS_FORMAT = 4  # The format whose rules read and split a new run's corpus.
BLANK = "blank side"  # The reason for which a pair is dropped.
_BUILT_IN = {"demo": ("en", "zh"), "multi30k": ("en", "de"), "multi30k-tok": ("en", "de")}
_SPLITS = ("train", "valid", "test")


def languages(spec: str) -> tuple[str, str] | None:
    """The default direction of a built-in corpus; None for any other SPEC."""
    return _BUILT_IN.get(parse_spec(spec).place.partition(":")[0])


def stated_languages(spec: str, data: DataConfig, as_spelt: bool = False) -> tuple[str, str] | None:
    """The two languages that the files name, in the order in which they are read if none is given.

    data.source and data.target only choose among more than two. None if the files do not name
    both, or cannot be read: `read_pairs` says why. Unless `as_spelt`, zho_Hant is just zh.
    """
    spec, data = _located(spec, data)
    if spec.startswith("tfds:") or languages(spec):
        return languages(spec)
    for asked in dataclasses.replace(data, source=None, target=None), data:
        try:
            with silenced():
                reading = _reader(_paths(spec), asked)(asked, Counter())
                next(reading.pairs, None)
        except MissingExtra:  # The answer must not depend on what is installed.
            raise
        except UserError:
            continue
        source, target = reading.languages
        if not source or not target:
            return None
        codes = any_language(source) or source, any_language(target) or target
        return (source, target) if as_spelt or codes[0] == codes[1] else codes
    return None


def is_tokenised(spec: str) -> bool:
    """Whether the SPEC is a built-in corpus whose text is already tokenised."""
    name = parse_spec(spec).place.removeprefix("tfds:").partition(":")[0]
    return name in ("multi30k-tok", "multi30k/tok")


def held_out_spec(spec: str, split: str) -> str:
    """A named corpus with no split means its training pairs, but not under data.valid or test."""
    options = spec.removeprefix(place := parse_spec(spec).place)
    if place in _BUILT_IN:
        return f"{place}:{split}{options}"
    if re.fullmatch(r"tfds:[^:]+(:\d[^:]*)?", place):
        return f"{place}:{'validation' if split == 'valid' else split}{options}"
    return spec


def files_of(spec: str) -> list[Path]:
    """None for a corpus that has a name."""
    spec = parse_spec(spec).place
    return [] if spec.startswith("tfds:") or languages(spec) else _paths(spec)


def identity(spec: str) -> object:
    """A value that changes whenever the bytes behind the SPEC do, found without parsing them.

    None where there is none, as for a pipe, or for a fault that reading will explain.
    """
    spec = parse_spec(spec).place
    try:
        if spec.startswith("tfds:"):
            return tfds_identity(spec)
        if languages(spec):
            return SHA256  # The demo is code, and Multi30k is read only if it has these.
        paths = _paths(spec)
        is_stored = all(path.is_file() for path in paths)
        return [(str(path), checksum(path)) for path in paths] if is_stored else None
    except (UserError, OSError):
        return None


def read_pairs(
    specs: Sequence[str],
    data: DataConfig,
    counts: Counter[str] | None = None,
    corpus_format: int = CORPUS_FORMAT,
) -> Iterator[Pair]:
    """The clean pairs of the joined SPECs, in a stream. `counts` gains what is dropped, by reason.

    Faults that show without reading are raised by this call, and the others where they are met.
    `corpus_format` is that of the run which is to be given the pairs that it began with.
    """
    if not specs:
        raise UserError(
            "Give a corpus, as in `data.train`=train.en,train.de, or take the preset named demo."
        )
    counts = Counter() if counts is None else counts
    cleaners = (format_1.clean, format_1.clean) if corpus_format == 1 else (clean, clean_target)
    corpora = [
        _cleaned(_open(*_located(spec, data), counts, corpus_format), spec, counts, *cleaners)
        for spec in specs
    ]
    return (pair for corpus in corpora for pair in corpus)


def describe_dropped(counts: Mapping[str, int]) -> str:
    reasons = ", ".join(f"{count:,} ({reason})" for reason, count in counts.items() if count)
    return f"Dropped {reasons or 'none'}."


def _located(spec: str, data: DataConfig) -> tuple[str, DataConfig]:
    """The SPEC without its options, and the settings with them."""
    parsed = parse_spec(spec)
    return parsed.place, parsed.applied_to(data)


def _cleaned(
    pairs: Iterator[Pair],
    spec: str,
    counts: Counter[str],
    clean_source: Callable[[str], str],
    clean_target: Callable[[str], str],
) -> Iterator[Pair]:
    has_pairs = False
    for source, target in pairs:
        source, target = clean_source(source), clean_target(target)
        if source and target:
            has_pairs = True
            yield source, target
        else:
            counts[BLANK] += 1
    if not has_pairs:
        raise UserError(f"{spec} has no pair with text on both sides. Check how it was exported.")


def _open(spec: str, data: DataConfig, counts: Counter[str], corpus_format: int) -> Iterator[Pair]:
    """Checks the SPEC now, and returns a reader that has not started."""
    if spec.startswith("tfds:"):
        return tfds_pairs(spec, data, format_1.record_pairs if corpus_format == 1 else record_pairs)
    if languages(spec):
        return _built_in(spec, data)
    paths = _paths(spec)
    if corpus_format == 1 and (pairs := format_1.file_pairs(paths, data)):
        return pairs
    return _when_asked(_reader(paths, data), data, counts)


def _when_asked(reader: formats.Reader, data: DataConfig, counts: Counter[str]) -> Iterator[Pair]:
    yield from reader(data, counts).pairs


def _reader(paths: Sequence[Path], data: DataConfig) -> formats.Reader:
    return formats.two_files(*paths) if len(paths) == 2 else formats.one_file(paths[0], data)


def _paths(spec: str) -> list[Path]:
    names = [spec] if os.path.exists(os.path.expanduser(spec)) else spec.split(",")  # noqa: PTH110, PTH111
    if len(names) > 2 or not all(name.strip() for name in names):
        raise UserError(
            f"{spec!r} is neither one table nor two aligned files (train.en,train.de). "
            f"To join corpora, {LIST_EACH}."
        )
    return [_existing(name.strip()) for name in names]


def _existing(name: str) -> Path:
    # A shell leaves the ~ after "=" or "," alone. Unlike Path's methods, these never raise.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if os.path.isdir(path):  # noqa: PTH112
        raise UserError(f"{name} is a folder. Give a table in it, or two aligned files: a.en,a.de.")
    if os.path.exists(path):  # noqa: PTH110
        return path
    if languages(name):
        raise UserError(f"A comma does not join {name} to other corpora: {LIST_EACH}.")
    before, at, option = name.partition("@")
    if at and (languages(before) or os.path.exists(os.path.expanduser(before))):  # noqa: PTH110, PTH111
        raise UserError(f"{name}: {unknown_option(option.partition('=')[0])}")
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
            "so `data.source` and `data.target` must be those."
        )
    if name == "demo":
        pairs = iter(demo_pairs(split))
    else:
        pairs = multi30k_pairs(split, tokenised=is_tokenised(spec))
    return pairs if fits(0) else ((target, source) for source, target in pairs)
