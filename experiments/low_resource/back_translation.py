"""English → German from 5,000 pairs, and with the other 24,000 German sentences translated back."""

from pathlib import Path

import common
from absl import app

import tx

REAL = 5000


def main(_: list[str]) -> None:
    real = common.multi30k_pairs("train", "de", REAL)
    data = {split: common.multi30k_pairs(split, "de") for split in ("valid", "test")}
    data |= {"train": real, "source": "en", "target": "de", "bleu_tokenizer": "none"}
    settings = common.config({"data": data, "train.steps": 3000})
    baseline = common.system("baseline", settings, [0.2, 0.3])

    german = common.written("mono.de", common.multi30k("train", "de")[REAL:])
    if not (english := common.folder() / "mono.en").exists():
        backwards = settings.override({"data": {"source": "de", "target": "en"}})
        translator = tx.train(backwards, common.folder() / "backwards")
        with Path(german).open(encoding="utf-8") as sentences:
            common.write_lines(english, translator.stream(sentences))

    mixture = [f"{real}@weight=2", f"{english},{german}@tag=bt"]
    settings = common.config({"data": data | {"train": mixture}, "train.steps": 5000})
    mixed = common.system("mixed", settings, [0.15])
    common.report(tx.compare({"Real pairs": baseline.sweep, "With back-translation": mixed.sweep}))


if __name__ == "__main__":
    app.run(main)
