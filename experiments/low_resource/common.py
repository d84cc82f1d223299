"""What the experiments of docs/low_resource.md share: their flags, recipe and output."""

import random
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import app, flags

import tx

DATA = flags.DEFINE_string("data", "../shared/data", "It holds guarani/ and multi30k/tok/.")
WORKDIR = flags.DEFINE_string("workdir", "runs/low_resource", "Each gets a folder in this one.")
SEEDS = flags.DEFINE_integer("seeds", 1, "Runs of each system.", lower_bound=1)
QUICK = flags.DEFINE_boolean("quick", False, "A toy run that only shows that the script works.")

RECIPE = {
    "optimizer": {"learning_rate": 0.007, "weight_decay": 0.3},
    "train": {"batch_tokens": 1024, "eval_every": 500, "checkpoint_every": 500},
}
_QUICK = {
    "data": {"vocab_size": 400, "max_length": 256},
    "model": {"d_model": 16, "d_ff": 16, "decoder_layers": 1, "encoder_layers": 1},
    "optimizer": {"name": "adamw", "warmup_steps": 1},
    "train": {"steps": 4, "batch_tokens": 128, "precision": "float32"},
    "decode": {"beam": 1, "extra_length": 0, "split": False},
}
_QUICK_SHARE = 100  # A quick run takes one line in so many.
_MULTI30K = {"train": "train", "valid": "val", "test": "test_2016_flickr"}


def folder() -> Path:
    path = Path(WORKDIR.value, Path(sys.argv[0]).stem + "-quick" * QUICK.value)
    path.mkdir(parents=True, exist_ok=True)
    return path


def lines(name: str) -> list[str]:
    if not (path := Path(DATA.value, name)).is_file():
        raise app.UsageError(f"There is no {path}. docs/low_resource.md says where to get it.")
    return path.read_text("utf-8").removesuffix("\n").split("\n")


def multi30k(split: str, language: str) -> list[str]:
    """The training lines come in one random order for all languages, so any stretch is a sample."""
    own = lines(f"multi30k/tok/{_MULTI30K[split]}.lc.norm.tok.{language}")
    return random.Random(0).sample(own, len(own)) if split == "train" else own


def written(name: str, texts: Sequence[str]) -> str:
    """The path of a file with these lines."""
    write_lines(path := folder() / name, texts[:: _QUICK_SHARE if QUICK.value else 1])
    return str(path)


def write_lines(path: Path, texts: Iterable[str]) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text("".join(f"{text}\n" for text in texts), "utf-8")
    partial.replace(path)


def multi30k_pairs(split: str, target: str, count: int | None = None) -> str:
    """The SPEC of a split from English into this language, or of its first pairs."""
    stem = f"{split}{count or ''}"
    return ",".join(written(f"{stem}.{x}", multi30k(split, x)[:count]) for x in ("en", target))


def config(*changes: Mapping[str, Any]) -> tx.Request:
    result = tx.Request.from_preset("tiny")
    for settings in RECIPE, *changes, _QUICK if QUICK.value else {}:
        result = result.override(settings)
    return result


class System(NamedTuple):
    sweep: Path  # To `tx.compare`, it stands for the dropout that did best on validation.
    runs: list[Path]  # That dropout's, one for each seed.


def system(name: str, settings: tx.Request, dropouts: Sequence[float]) -> System:
    vary, path = {"model.dropout": dropouts[:1] if QUICK.value else dropouts}, folder() / name
    print(result := tx.sweep(settings, path, vary, seeds=SEEDS.value), file=sys.stderr)
    return System(path, [path / "trials" / trial.name for trial in result.points[0].complete])


def report(comparison: tx.Comparison, *remarks: str) -> None:
    text = "\n\n".join([str(comparison), *remarks])
    (folder() / "results.txt").write_text(text + "\n", "utf-8")
    (folder() / "table.tex").write_text(comparison.format("latex") + "\n", "utf-8")
    print(text)
