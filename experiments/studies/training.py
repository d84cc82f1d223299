"""The small model that most studies train, and how its variants are compared."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import flags
from results import QUICK, folder

import tx

WORKERS = flags.DEFINE_integer("workers", os.cpu_count(), "Processes that train; 0 is this one.")
VECTORISE = flags.DEFINE_integer("vectorise", None, "Runs in one step, as in `tx sweep`.")
SEEDS = flags.DEFINE_integer("seeds", 3, "Runs of each arm.", lower_bound=1)

SMALL = {
    "data": {"vocab_size": 3072, "max_length": 32},
    "model": {
        "encoder_layers": 2,
        "decoder_layers": 2,
        "d_model": 64,
        "d_ff": 128,
        "dropout": 0.05,
    },
    "optimizer": {"learning_rate": 0.015, "warmup_steps": 80, "weight_decay": 0.1},
    "train": {"steps": 800, "batch_tokens": 1024, "ema_decay": 0, "average_last": 1},
    "train.consistency": 0,
    "train.log_every": 20,
    "train.eval_every": 800,
    "train.checkpoint_every": 800,
    "decode.beam": 1,
}
# Muon gives every update the same size, which would hide what becomes of the gradients.
ADAM = {"optimizer": {"name": "adamw", "learning_rate": 0.007, "warmup_steps": 160}}
_QUICK = {
    "data": {"vocab_size": 600, "max_pairs": 200},
    "model": {"d_model": 16, "d_ff": 16, "decoder_layers": 1, "encoder_layers": 1},
    "optimizer.name": "adamw",
    "train": {"steps": 4, "batch_tokens": 128, "log_every": 1, "precision": "float32"},
}


class Score(NamedTuple):
    """Of the seeds that did not diverge, on test pairs."""

    bleu: list[float]
    text: str  # The mean and the standard deviation.
    verdict: str  # Against the first arm.


def seeds() -> int:
    return 1 if QUICK.value else SEEDS.value


def config(*changes: Mapping[str, Any], preset: str = "multi30k") -> tx.Config:
    """A quick run has the demo's corpus, unless the changes name another."""
    result = tx.preset("demo" if QUICK.value and preset == "multi30k" else preset)
    for settings in *changes, _QUICK if QUICK.value else {}:
        result = result.override(settings)
    return result


def sweep(
    name: str, settings: tx.Config, vary: Mapping[str, Sequence[Any]], count: int
) -> tx.Sweep:
    """With so many seeds. A trial may diverge, and one that has failed otherwise runs again."""
    workers = WORKERS.value if WORKERS.value and not QUICK.value else None
    options = {"seeds": count, "devices": 1, "workers": workers, "vectorise": VECTORISE.value}
    for retry in False, True:
        result = tx.sweep(settings, folder() / name, vary, retry_failed=retry, **options)
        failed = [t for t in result.trials if t.state == "failed" and "not finite" not in t.reason]
        if not failed:
            return result
    raise tx.UserError(f"{failed[0].name} failed, and not by diverging: {failed[0].reason}")


def finished_runs(name: str, point: Any) -> list[Path]:
    return [folder() / name / "trials" / trial.name for trial in point.complete]


def train(
    name: str, settings: tx.Config, setting: str, values: Sequence[Any]
) -> dict[Any, list[Path]]:
    """The finished runs of each value, one a seed."""
    points = sweep(name, settings, {setting: values}, seeds()).points
    runs = {point.settings[setting]: finished_runs(name, point) for point in points}
    return {value: runs[value] for value in values}


def compare(arms: Mapping[Any, list[Path]], test: Path | None = None) -> dict[Any, Score]:
    """Each arm's BLEU, and `tx.compare`'s verdict on its difference from the first."""
    if sum(map(bool, arms.values())) < 2:
        raise tx.UserError(f"Fewer than two of the arms {list(arms)} trained without diverging.")
    runs = [run for arm in arms.values() for run in arm]
    systems = iter(tx.compare(runs, test, devices=1).to_dict()["systems"])
    scores = {}
    for name, arm in arms.items():
        lost = f" ({seeds() - len(arm)} diverged)" * (len(arm) < seeds())
        if not arm:
            scores[name] = Score([], lost.strip(), "")
            continue
        system = next(systems)
        bleu, gain = system["bleu"], system["difference"]
        text = " ± ".join(f"{x:.1f}" for x in (bleu["mean"], bleu["spread"]) if x is not None)
        verdict = ""
        if gain and next(iter(arms.values())):  # Else another arm has taken the first one's place.
            verdict = f"{gain['bleu']:+z.1f} ± {gain['margin']:.1f}, {gain['verdict']}"
        scores[name] = Score(bleu["values"], text + lost, verdict)
    return scores
