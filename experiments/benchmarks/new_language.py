"""English → Czech from 4,000 pairs of Multi30k: t5-small with and without growth, and no t5-small.

Scores are those of each run's best validation, which is greedy. It resumes.
"""

import json
from pathlib import Path
from typing import Any

from absl import app, flags
from measuring import machine

import tx

DATA = flags.DEFINE_string("data", "../shared/data", "It holds multi30k/tok/, with the Czech.")
WORKDIR = flags.DEFINE_string("workdir", "runs/new_language", "A folder for the runs.")
RATE = flags.DEFINE_float("rate", 3e-3, "Of fine-tuning: the default where there are new subwords.")
BATCH = flags.DEFINE_integer("batch_tokens", 512, "Of fine-tuning, likewise.")
ARMS = flags.DEFINE_list("arms", "nothing,auto,scratch", "Values of data.grow, or scratch.")

LETTERS = "áčďéěíňóřšťúůýž"


def corpus(pairs: int) -> dict[str, Any]:
    def files(stem: str) -> str:
        return ",".join(f"{DATA.value}/multi30k/tok/{stem}.lc.norm.tok.{x}" for x in ("en", "cs"))

    data = {"train": files("train"), "valid": files("val"), "source": "en", "target": "cs"}
    return {"data": data | {"max_pairs": pairs, "bleu_tokenizer": "none"}, "train.metric": "chrf"}


def trained(arm: str) -> Path:
    request = tx.Request.from_preset().override(corpus(4000))
    if arm == "scratch":
        tx.train(request, run := Path(WORKDIR.value, arm))
        return run
    if not (parent := Path(WORKDIR.value, "t5-small")).exists():
        direction = {"data.source": "en", "data.target": "cs"}
        tx.import_model("google-t5/t5-small", parent, direction, task="translate English to Czech:")
    train = {"init_from": parent, "eval_every": 10_000}  # Only the end is validated.
    request = request.override({"train": train, "data.grow": arm})
    request = request.override(
        {"optimizer.learning_rate": RATE.value, "train.batch_tokens": BATCH.value}
    )
    tx.train(request, run := Path(WORKDIR.value, f"{arm}-{RATE.value:g}-{BATCH.value}"), devices=1)
    return run


def main(_: list[str]) -> None:
    runs = {arm: trained(arm) for arm in ARMS.value}
    print(f"{machine()}\n\n| | pieces | tokens a target | cannot write | BLEU | chrF |")
    print(f"{'| --- ' * 6}|")
    targets = [target for _, target in tx.prepare(tx.preset("tiny").override(corpus(10))).valid]
    for arm, run in runs.items():
        log = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        best = max(log, key=lambda line: line.get("valid_chrf", -1))
        vocabulary = tx.load(run).vocabulary
        tokens = sum(map(len, vocabulary.encode(targets, "target"))) / len(targets)
        lost = [x for x in LETTERS if vocabulary.decode(vocabulary.encode(x, "target")) != x]
        cells = f"{vocabulary.size:,}", f"{tokens:.1f}", "".join(lost) or "none"
        print(
            f"| {arm} | {' | '.join(cells)} | {best['valid_bleu']:.2f} | {best['valid_chrf']:.2f} |"
        )


if __name__ == "__main__":
    app.run(main)
