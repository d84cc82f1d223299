"""The headline: the multi30k preset with three seeds, scored on test2016. It resumes."""

import json
import statistics
from pathlib import Path

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure
from measuring import machine

import tx

WORKDIR = flags.DEFINE_string("workdir", "runs/multi30k", "A folder for the runs.")
PICTURE = flags.DEFINE_string("picture", "docs/images/multi30k.png", "The first seed's curve.")

SEEDS = 0, 1, 2


def curve(run: Path) -> tuple[np.ndarray, list[float]]:
    """The minutes and the BLEU of each validation."""
    log = list(map(json.loads, (run / "metrics.jsonl").read_text().splitlines()))
    timed, validated = ([line for line in log if key in line] for key in ("seconds", "valid_bleu"))
    steps, seconds = ([line[key] for line in timed] for key in ("step", "seconds"))
    minutes = np.interp([line["step"] for line in validated], steps, seconds) / 60
    return minutes, [line["valid_bleu"] for line in validated]


def plot(minutes: np.ndarray, bleu: list[float]) -> Figure:
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(minutes, bleu, "o-", ms=4, color="#2563eb")
    axes.text(minutes[-1], bleu[-1] + 1.5, f"{bleu[-1]:.1f}", ha="center")
    axes.set(xlabel="minutes", ylabel="validation BLEU, greedy")
    axes.set(xlim=(0, None), ylim=(0, 1.15 * max(bleu)))
    axes.grid(color="#e8ebf0")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main(_: list[str]) -> None:
    runs = [Path(WORKDIR.value, f"seed{seed}") for seed in SEEDS]
    for seed, run in zip(SEEDS, runs, strict=True):
        tx.train(tx.preset("multi30k").override({"train.seed": seed}), run)
    results = list(map(tx.evaluate, runs))
    print(f"Multi30k test2016, {results[0]['signature']}; {machine()}\n")
    print("| seed | BLEU | chrF | minutes |\n| --- | --- | --- | --- |")
    for seed, run, result in zip(SEEDS, runs, results, strict=True):
        print(f"| {seed} | {result['bleu']:.2f} | {result['chrf']:.2f} | {curve(run)[0][-1]:.1f} |")
    means = (statistics.mean(result[name] for result in results) for name in ("bleu", "chrf"))
    print(f"| mean | {' | '.join(f'{mean:.2f}' for mean in means)} | |")
    plot(*curve(runs[0])).savefig(PICTURE.value, dpi=130)


if __name__ == "__main__":
    app.run(main)
