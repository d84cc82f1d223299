"""Without the triangular mask, does the training loss collapse, and translation fail?"""

import json
from pathlib import Path

import numpy as np
import results
import training
from absl import app

import tx

LABELS = {True: "with the mask", False: "without"}
SENTENCE = "a man in a red shirt is riding a bike ."


def losses(run: Path) -> dict[int, float]:
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["loss"] for line in lines if "loss" in line}


def main(_: list[str]) -> None:
    # Without smoothing, the loss of a model that knows the answer can reach 0.
    config = training.config(training.SMALL, {"train.label_smoothing": 0})
    runs = training.train("runs", config, "model.causal_mask", list(LABELS))
    scores, rows = training.compare(runs), []
    figure, (curves, bleu) = results.panels("Training loss, in nats a token", "BLEU")
    for colour, (is_masked, label) in zip(results.COLOURS, LABELS.items(), strict=False):
        logs = list(map(losses, runs[is_masked]))
        for i, log in enumerate(logs):
            curves.plot(log.keys(), log.values(), color=colour, lw=1, label=None if i else label)
        results.plot_seeds(bleu, {label: scores[is_masked].bleu}, color=colour)
        last = np.mean([log[max(log)] for log in logs])
        words = tx.load(runs[is_masked][0], devices=1).translate(SENTENCE)[:60]
        rows.append([label, f"{last:.2f}", *scores[is_masked][1:], f"`{words}`"])
    curves.set(xlabel="step", ylim=(0, None))
    curves.legend(frameon=False)
    bleu.margins(x=0.5)
    header = "", "last training loss", "BLEU", "difference", f"`{SENTENCE}`"
    results.write(figure, header, rows)


if __name__ == "__main__":
    app.run(main)
