"""Recipes for fine-tuning a small English → German model of tx's own. It resumes.

The tasks are a new language, from 2,000 Czech pairs of Multi30k, and new text in the same one, from
1,000 raw German pairs where the parent knows only lower case. All scores are on validation pairs.
"""

import json
from pathlib import Path

from absl import app, flags
from measuring import machine

import tx

PARENT = flags.DEFINE_string("parent", None, "A run on multi30k-tok.", required=True)
DATA = flags.DEFINE_string("data", "../shared/data", "It holds multi30k/tok/, with the Czech.")
WORKDIR = flags.DEFINE_string("workdir", "runs/fine_tuning_own", "A folder for the runs.")
TASKS = flags.DEFINE_list("tasks", "czech,cased", "Which to run.")
RECIPES = flags.DEFINE_list(
    "recipes",
    "0:3e-4:3,0:3e-3:3,0:1e-2:3,0:3e-3:10,0:1e-2:10,16:3e-3:10,16:1e-2:10",
    "Each is LoRA's rank or 0, the rate, and the epochs.",
)


def corpus(task: str) -> dict[str, object]:
    if task == "cased":
        return {"train": "multi30k:train", "valid": "multi30k:valid", "max_pairs": 1000}
    train, valid = (
        ",".join(f"{DATA.value}/multi30k/tok/{stem}.lc.norm.tok.{x}" for x in ("en", "cs"))
        for stem in ("train", "val")
    )
    return {"train": train, "valid": valid, "target": "cs", "max_pairs": 2000}


def main(_: list[str]) -> None:
    print(f"{machine()}\n\n| task | rank | rate | epochs | loss | BLEU |\n{'| --- ' * 6}|")
    for task in TASKS.value:
        for rank, rate, epochs in (recipe.split(":") for recipe in RECIPES.value):
            train = {"init_from": PARENT.value, "lora": rank, "epochs": epochs, "eval_every": 10**4}
            settings = {"data": corpus(task), "train": train, "optimizer.learning_rate": rate}
            run = Path(WORKDIR.value, f"{task}-{rank}-{rate}-{epochs}")
            tx.train(tx.Request.from_preset().override(settings), run, devices=1)
            last = json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])
            scores = f"{last['valid_loss']:.3f} | {last['valid_bleu']:.2f}"
            print(f"| {task} | {rank} | {rate} | {epochs} | {scores} |", flush=True)


if __name__ == "__main__":
    app.run(main)
