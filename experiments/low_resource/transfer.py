"""English → Czech from 2,000 pairs: alone, and in one model with all of English → German."""

from collections.abc import Sequence
from pathlib import Path

import common
from absl import app
from py3langid.langid import MODEL_FILE, LanguageIdentifier

import tx


def share_not_czech(lines: Sequence[str]) -> float:
    """Each line is taken for the likeliest of the three languages that the model has met."""
    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
    identifier.set_languages(["cs", "de", "en"])
    return sum(identifier.classify(line)[0] != "cs" for line in lines) / len(lines)


def translations(run: Path) -> list[str]:
    tx.evaluate(run, output=(path := common.folder() / f"{run.name}.cs"))
    return path.read_text("utf-8").splitlines()


def main(_: list[str]) -> None:
    czech, german = common.multi30k_pairs("train", "cs", 2000), common.multi30k_pairs("train", "de")
    data = {split: common.multi30k_pairs(split, "cs") for split in ("valid", "test")}
    data |= {"source": "en", "target": "cs", "bleu_tokenizer": "none"}
    settings = common.config({"data": data | {"train": czech}, "train.steps": 1500})
    alone = common.system("alone", settings, [0.3, 0.4])
    both = {"train": [czech, f"{german}@target=de"], "temperature": 2}
    settings = common.config({"data": data | both, "train.steps": 5000})
    together = common.system("together", settings, [0.15])
    written = [line for run in together.runs for line in translations(run)]
    common.report(
        tx.compare({"Czech alone": alone.sweep, "Beside German": together.sweep}),
        f"Lines that are not Czech: {share_not_czech(written):.1%} of the joint model's, and "
        f"{share_not_czech(common.multi30k('test', 'cs')):.1%} of the references.",
    )


if __name__ == "__main__":
    app.run(main)
