"""SPECs → clean pairs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tx.config import DataConfig
from tx.data.demo import demo_pairs
from tx.data.text import clean, read_lines
from tx.errors import UserError

Pair = tuple[str, str]
_BUILT_IN = {"demo": ("en", "zh"), "multi30k": ("en", "de"), "multi30k-tok": ("en", "de")}


def languages(spec: str) -> tuple[str, str] | None:
    """The default direction of a built-in corpus; None for any other SPEC."""
    return _BUILT_IN.get(spec.partition(":")[0])


def is_tokenised(spec: str) -> bool:
    """Whether the SPEC is a built-in corpus whose text is already tokenised."""
    return spec.partition(":")[0] == "multi30k-tok"


def read_pairs(
    specs: Sequence[str], data: DataConfig, counts: Counter[str] | None = None
) -> Iterator[Pair]:
    """The clean pairs of the joined SPECs. `counts` gains what is dropped, by reason."""
    counts = Counter() if counts is None else counts
    for spec in specs:
        for source, target in _open(spec, data):
            pair = clean(source), clean(target)
            if all(pair):
                yield pair
            else:
                counts["blank side"] += 1


def _open(spec: str, data: DataConfig) -> Iterator[Pair]:
    name, _, split = spec.partition(":")
    if name == "demo":
        pairs = demo_pairs(split or "train")
        yield from ((b, a) for a, b in pairs) if data.source == "zh" else pairs
    elif "," in spec:
        first, second = (read_lines(Path(name), data.encoding) for name in spec.split(","))
        yield from zip(first, second, strict=True)
    else:
        for number, line in enumerate(read_lines(Path(spec), data.encoding), 1):
            cells = line.split("\t")
            if len(cells) < 2:
                raise UserError(f"{spec}, line {number}: no tab between source and target.")
            yield cells[0], cells[1]
