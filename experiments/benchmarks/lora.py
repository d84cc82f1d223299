"""LoRA against full fine-tuning: t5-small on 1,000 English → German pairs of Multi30k.

Each run is a process of its own, whose peak memory counts from its start to its last validation.
The recipe with the best validation BLEU is chosen, and only that run is scored on the test set.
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
RECIPES = flags.DEFINE_list("recipes", "5e-3:512,1e-2:1024", "LoRA's, each as RATE:BATCH_TOKENS.")
FULL = flags.DEFINE_list("full", "3e-4:1024,1e-3:1024,3e-3:1024", "Those of full fine-tuning.")
TEST = flags.DEFINE_boolean("test", True, "Score the chosen runs on test2016.")

DATA = [f"--data.{split}=multi30k:{split}" for split in ("train", "valid", "test")]


class Result(NamedTuple):
    run: Path
    recipe: str
    valid_bleu: float
    valid_loss: float
    peak_bytes: int


def fine_tuned(parent: Path, rank: int, recipe: str) -> Result:
    rate, batch = recipe.split(":")
    run = parent.with_name(f"rank-{rank}-rate-{float(rate):g}-batch-{batch}")
    if not (peak := run.with_name(f"{run.name}.peak")).exists():
        shutil.rmtree(run, ignore_errors=True)  # A run that resumes would not show its peak.
        given = {"lora": rank, "batch_tokens": batch, "init_from": parent, "eval_every": 10_000}
        train = [f"--train.{name}={value}" for name, value in given.items()]
        others = f"--optimizer.learning_rate={rate}", "--data.max_pairs=1000", "--devices=1"
        command = "-m", "tx", "train", f"--workdir={run}", *DATA, *train, *others
        measured = run_python(*command, is_quiet=False)
        peak.write_text(f"{measured.peak_bytes}\n")
    last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
    return Result(run, recipe, last["valid_bleu"], last["valid_loss"], int(peak.read_text()))


def main(_: list[str]) -> None:
    if not (parent := Path(WORKDIR.value, "t5-small")).exists():
        direction = "--data.source=en", "--data.target=de"
        source = "--pretrained=google-t5/t5-small"
        run_python("-m", "tx", "import", source, f"--workdir={parent}", *direction)
    arms = {"full": (0, FULL.value), f"LoRA, rank {RANK.value}": (RANK.value, RECIPES.value)}
    results = {
        name: [fine_tuned(parent, rank, recipe) for recipe in recipes]
        for name, (rank, recipes) in arms.items()
    }
    print(f"{machine()}\n\n| | recipe | validation BLEU | loss | peak GB |\n{'| --- ' * 5}|")
    for name, runs in results.items():
        for _run, recipe, bleu, loss, peak in runs:
            print(f"| {name} | {recipe} | {bleu:.2f} | {loss:.3f} | {peak / 1e9:.2f} |", flush=True)
    if TEST.value:
        best = {name: max(runs, key=lambda x: x.valid_bleu).run for name, runs in results.items()}
        print(f"\n{tx.compare(best, beam=5, length_penalty=1.0)}")


if __name__ == "__main__":
    app.run(main)
