"""LoRA against full fine-tuning: t5-small on 1,000 English → German pairs of Multi30k.

Each run is a process of its own, whose peak memory counts from its start to its last validation.
The rate with the lowest validation loss is chosen, and only that run is scored on the test set.
"""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

from absl import app, flags
from measuring import machine, run_python

import tx

WORKDIR = flags.DEFINE_string("workdir", "runs/lora", "Finished runs in it are not repeated.")
RANK = flags.DEFINE_integer("rank", 16, "LoRA's rank.", lower_bound=1)
RATES = flags.DEFINE_list("rates", "1e-3,3e-3,1e-2", "LoRA's learning rates.")
FULL_RATES = flags.DEFINE_list("full_rates", "3e-4", "Those of full fine-tuning.")
TEST = flags.DEFINE_boolean("test", True, "Score the chosen runs on test2016.")

DATA = [f"--data.{split}=multi30k:{split}" for split in ("train", "valid", "test")]


class Result(NamedTuple):
    run: Path
    rate: float
    valid_bleu: float
    valid_loss: float
    peak_bytes: int


def fine_tuned(parent: Path, rank: int, rate: float) -> Result:
    run = parent.with_name(f"rank-{rank}-rate-{rate:g}")
    if not (peak := run.with_name(f"{run.name}.peak")).exists():
        shutil.rmtree(run, ignore_errors=True)  # A run that resumes would not show its peak.
        recipe = f"--train.lora={rank}", f"--optimizer.learning_rate={rate}", "--devices=1"
        pairs = *DATA, "--data.max_pairs=1000"
        places = f"--workdir={run}", f"--train.init_from={parent}"
        measured = run_python("-m", "tx", "train", *places, *pairs, *recipe, is_quiet=False)
        peak.write_text(f"{measured.peak_bytes}\n")
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    return Result(run, rate, last["valid_bleu"], last["valid_loss"], int(peak.read_text()))


def main(_: list[str]) -> None:
    if not (parent := Path(WORKDIR.value, "t5-small")).exists():
        direction = "--data.source=en", "--data.target=de"
        source = "--pretrained=google-t5/t5-small"
        run_python("-m", "tx", "import", source, f"--workdir={parent}", *direction)
    arms = {"full": (0, FULL_RATES.value), f"LoRA, rank {RANK.value}": (RANK.value, RATES.value)}
    results = {
        name: [fine_tuned(parent, rank, float(rate)) for rate in rates]
        for name, (rank, rates) in arms.items()
    }
    print(f"{machine()}\n\n| | rate | validation BLEU | loss | peak GB |\n{'| --- ' * 5}|")
    for name, runs in results.items():
        for _run, rate, bleu, loss, peak in runs:
            print(f"| {name} | {rate:g} | {bleu:.2f} | {loss:.3f} | {peak / 1e9:.2f} |", flush=True)
    if TEST.value:
        best = {name: min(runs, key=lambda x: x.valid_loss).run for name, runs in results.items()}
        print(f"\n{tx.compare(best, beam=5, length_penalty=1.0)}")


if __name__ == "__main__":
    app.run(main)
