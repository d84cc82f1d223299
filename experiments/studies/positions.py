"""Is attention blind to order? And which positions carry over to longer sentences?"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import results
import training
from absl import app

import tx

SCHEMES = "sinusoidal", "none", "learned", "rotary", "relative", "alibi"


def subset(name: str, spec: str, is_kept: Callable[[list[int]], bool]) -> Path:
    """A file of the pairs that are kept, by the numbers of words on their two sides."""
    pairs = tx.corpus(tx.preset().override({"data.train": spec}))
    kept = (pair for pair in pairs if is_kept([len(side.split()) for side in pair]))
    path = results.folder() / f"{name}.jsonl"
    path.write_text("".join(json.dumps(pair) + "\n" for pair in kept))
    return path


def response_to_order(run: Path) -> float:
    """How far the encoding of a shuffled sentence is from the shuffled encoding, at most."""
    translator, random = tx.load(run, devices=1), np.random.default_rng(0)
    encoder = tx.build_model(translator.config).bind({"params": translator.params}).encode
    ids, order = random.integers(300, 400, (1, 10)), random.permutation(10)
    plain, shuffled = (
        encoder(tx.nn.Tokens(x, np.ones_like(x), np.arange(10)[None])) for x in (ids, ids[:, order])
    )
    return float(abs(shuffled - plain[:, order]).max())


def main(_: list[str]) -> None:
    quick = results.QUICK.value
    corpus, short, long = ("demo", 5, 6) if quick else ("multi30k-tok", 12, 16)
    train, valid, test = (
        subset(split, f"{corpus}:{split}", lambda words: max(words) <= short)
        for split in ("train", "valid", "test")
    )
    longer = subset("longer", f"{corpus}:test", lambda words: words[0] >= long)
    data = {"train": train, "valid": valid, "test": test, "bleu_tokenizer": "none"}
    config = training.config(training.SMALL, {"data": data})
    runs = training.train("runs", config, "model.positions", SCHEMES[:2] if quick else SCHEMES)
    scores = training.compare(runs), training.compare(runs, longer)
    figure, panels = results.panels(
        f"BLEU up to {short} words, as in training", f"BLEU from {long} words"
    )
    panels[1].sharey(panels[0])
    for axes, by_scheme in zip(panels, scores, strict=True):
        results.plot_seeds(axes, {name: s.bleu for name, s in by_scheme.items()}, linestyle="")
        axes.tick_params(axis="x", labelsize=9)
    panels[0].set_ylim(bottom=0)
    rows = [
        [name, f"{response_to_order(own[0]):.1g}", *scores[0][name][1:], *scores[1][name][1:]]
        for name, own in runs.items()
    ]
    header = (
        "positions",
        "response to order",
        "short",
        "against sinusoids",
        "long",
        "against sinusoids",
    )
    sizes = (len(path.read_text().splitlines()) for path in (train, test, longer))
    note = "Pairs: {:,} for training, {:,} short and {:,} long ones for testing.".format(*sizes)
    results.write(figure, header, rows, note)


if __name__ == "__main__":
    app.run(main)
