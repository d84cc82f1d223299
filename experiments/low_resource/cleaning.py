"""Spanish → Guarani, from a corpus of which 44% is repeats: what does cleaning it bring?"""

import common
from absl import app

import tx


def pairs(split: str) -> str:
    names = (f"{split}.{language}" for language in ("es", "gn"))
    return ",".join(common.written(name, common.lines(f"guarani/{name}")) for name in names)


def main(_: list[str]) -> None:
    # The checkpoint is chosen on pairs from the training corpus, so `dev` stays a test set.
    data = {"train": pairs("train"), "test": pairs("dev"), "source": "es", "target": "gn"}
    train = {"steps": 3000, "eval_every": 1000, "checkpoint_every": 1000, "metric": "chrf"}
    systems = {
        name: common.system(
            rules, common.config({"data": data | {"clean": rules}, "train": train}), [0.1]
        ).sweep
        for name, rules in (("As it comes", "none"), ("Cleaned", "all"))
    }
    common.report(
        tx.compare(systems, metrics=["chrf", "bleu"]),
        "The baseline of the AmericasNLP 2021 shared task has chrF 22.0 and BLEU 3.26.",
    )


if __name__ == "__main__":
    app.run(main)
