"""Plots a run's validation BLEU against minutes."""

import json
from pathlib import Path

import numpy as np
from absl import app, flags
from matplotlib.figure import Figure

WORKDIR = flags.DEFINE_string("workdir", "runs/multi30k", "A finished run.")
OUTPUT = flags.DEFINE_string("output", "docs/images/multi30k.png", "The picture to write.")


def main(_: list[str]) -> None:
    log = list(map(json.loads, Path(WORKDIR.value, "metrics.jsonl").read_text().splitlines()))
    steps, seconds = zip(*((x["step"], x["seconds"]) for x in log if "seconds" in x), strict=True)
    validated, bleu = zip(
        *((x["step"], x["valid_bleu"]) for x in log if "valid_bleu" in x), strict=True
    )
    minutes = np.interp(validated, steps, seconds) / 60
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(minutes, bleu, "o-", ms=4, color="#2563eb")
    axes.annotate(
        f"{bleu[-1]:.1f}", (minutes[-1], bleu[-1]), (0, 7), textcoords="offset points", ha="center"
    )
    axes.set(
        xlabel="minutes",
        ylabel="validation BLEU, greedy",
        xlim=(0, None),
        ylim=(0, 1.15 * max(bleu)),
    )
    axes.grid(color="#e8ebf0")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(OUTPUT.value, dpi=130)


if __name__ == "__main__":
    app.run(main)
