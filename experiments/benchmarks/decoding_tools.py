"""What an ensemble and minimum Bayes risk do to the scores of `multi30k.py`'s runs, and cost."""

import functools
import json
from pathlib import Path

from absl import app, flags
from measuring import machine
from sacrebleu.metrics import BLEU, CHRF
from translators import timed

import tx

RUNS = flags.DEFINE_string("runs", "runs/multi30k/seed*", "A pattern for the seeds' runs.")
SPLIT = flags.DEFINE_enum("split", "test", ["valid", "test"], "The pairs to score.")
TEMPERATURE = flags.DEFINE_float("temperature", 0.5, "Of the samples.")


def main(_: list[str]) -> None:
    runs = sorted((pattern := Path(RUNS.value)).parent.glob(pattern.name))
    if len(runs) < 2:
        raise app.UsageError(f"An ensemble needs two runs, and {pattern} matches {len(runs)}.")
    lines = (runs[0] / f"{SPLIT.value}.jsonl").read_bytes().splitlines()
    sources, targets = map(list, zip(*map(json.loads, lines), strict=True))
    one, ensemble = tx.load(runs[0]).translate, tx.load(runs).translate
    sampling = {"sample": True, "temperature": TEMPERATURE.value}
    ways = {
        "one seed, beam 5": one,
        f"ensemble of {len(runs)} seeds, beam 5": ensemble,
        "one seed, MBR over the 16 best": functools.partial(one, mbr=16),
        "one seed, MBR over 16 samples": functools.partial(one, mbr=16, **sampling),
    }
    print(f"{len(sources):,} {SPLIT.value} pairs; {machine()}\n")
    print("| | BLEU | chrF | seconds |\n| --- | --- | --- | --- |")
    for name, translate in ways.items():
        translate(sources)  # Compiles.
        translations, seconds = timed(translate, sources)
        metrics = BLEU(tokenize="none", force=True), CHRF()
        scores = (f"{metric.corpus_score(translations, [targets]).score:.2f}" for metric in metrics)
        print(f"| {name} | {' | '.join(scores)} | {seconds:.1f} |")


if __name__ == "__main__":
    app.run(main)
