"""On little data and without pre-training, can an LSTM beat the Transformer? And with it?"""

import importlib.util
from pathlib import Path

import results
import training
from absl import app, flags

import tx

SYSTEMS = {
    "Transformer": ("tiny", None),
    "LSTM": ("lstm", None),
    "Transformer, word2vec": ("tiny", "word2vec"),
    "LSTM, word2vec": ("lstm", "word2vec"),
}
SMALLER = 1000, 4000  # The sizes that also start from word2vec, and from t5-small.
ALL_SIZES = "1000", "4000", "10000", "29000"

SIZES = flags.DEFINE_multi_enum("pairs", ALL_SIZES, ALL_SIZES, "Only these sizes; repeatable.")
T5 = flags.DEFINE_boolean("t5", True, "Also download t5-small, and fine-tune it.")


def splits() -> dict[str, str]:
    corpus = "demo" if results.QUICK.value else "multi30k"
    return {split: f"{corpus}:{split}" for split in ("train", "valid", "test")}


def from_scratch(system: str, pairs: int) -> list[Path]:
    """Each seed trains at a slowly falling rate until three validations bring no new best."""
    (preset, vectors), interval = SYSTEMS[system], round(3 * pairs**0.5, -1)
    settings = {
        "data": splits() | {"vocab_size": 2048 if pairs == 1000 else 3072},
        "model.word_vectors": vectors,
        "optimizer.schedule": "inverse_sqrt",
        "train": {"steps": 100_000, "patience": 3, "ema_decay": 1 - 2 / interval},
        "train.eval_every": interval,
        "train.checkpoint_every": interval,
    }
    config = training.config(half_width(preset), settings, preset=preset)
    name = f"{preset}-{vectors or 'random'}-{pairs}"
    return training.train(name, config, "data.max_pairs", [pairs])[pairs]


def half_width(preset: str) -> dict[str, float]:
    """A quarter of a preset's size, which is where its recipe was chosen."""
    full = tx.preset(preset)
    return {
        "model.d_model": full.model.d_model // 2,
        "model.d_ff": full.model.d_ff // 2,
        "model.dropout": round(0.75 * full.model.dropout, 3),
        "optimizer.learning_rate": 2 * full.optimizer.learning_rate,
        "train.batch_tokens": full.train.batch_tokens // 2,
    } | ({"model.heads": full.model.heads // 2} if full.model.arch == "transformer" else {})


def compared(pairs: int, *systems: str) -> dict[str, training.Score]:
    """The second system against the first."""
    known = results.remembered(
        f"{' | '.join(systems)} | {pairs} pairs | {training.seeds()} seeds",
        lambda: training.compare({system: from_scratch(system, pairs) for system in systems}),
    )
    return {system: training.Score(*score) for system, score in known.items()}


def pretrained() -> Path:
    """In a quick run, the toy Transformer stands in."""
    if results.QUICK.value:
        return results.folder() / "tiny-random-1000" / "trials" / "001-seed0"
    if not (path := results.folder() / "t5-small").exists():
        tx.import_model("google-t5/t5-small", path, {"data.source": "en", "data.target": "de"})
    return path


def t5_bleu(pairs: int) -> float:
    """One seed, with the published vocabulary and the recipe that `train.init_from` brings."""
    model = pretrained()
    if pairs:
        settings = {"data": splits() | {"max_pairs": pairs}, "train.init_from": model}
        settings |= {"data.grow": "nothing"}
        settings |= {"train.steps": 2} if results.QUICK.value else {}
        model = results.folder() / f"fine-tuned-{pairs}"
        tx.train(tx.preset().override(settings), model)
    return tx.evaluate(model, splits()["test"], beam=5, length_penalty=1.0)["bleu"]


def main(_: list[str]) -> None:
    sizes = [1000] if results.QUICK.value else sorted(set(map(int, SIZES.value)))
    smaller = [n for n in sizes if n in SMALLER]
    if smaller and not importlib.util.find_spec("gensim"):
        raise app.UsageError('word2vec needs an extra: pip install ".[word2vec]"')
    if T5.value:
        pretrained()  # A download that fails should do so before hours of training.
    scores = {n: compared(n, "Transformer", "LSTM") for n in sizes}
    for n in smaller:
        for plain in "Transformer", "LSTM":
            system = f"{plain}, word2vec"
            scores[n][system] = compared(n, plain, system)[system]
    t5 = {
        n: results.remembered(f"t5-small | {n} pairs", lambda n=n: t5_bleu(n))
        for n in ([0, *smaller] if T5.value else [])
    }
    figure, (axes,) = results.panels("BLEU on test2016", columns=1)
    figure.set_size_inches(7, 3.8)
    for i, system in enumerate(SYSTEMS):
        by_size = {n: own[system].bleu for n, own in scores.items() if system in own}
        style = {"linestyle": "--", "marker": "s", "mfc": "white"} if "word2vec" in system else {}
        results.plot_seeds(axes, by_size, label=system, color=results.COLOURS[i % 2], **style)
    if t5:
        green = results.COLOURS[2]
        axes.plot(
            smaller, [t5[n] for n in smaller], "o-", color=green, label="t5-small, fine-tuned"
        )
        axes.axhline(t5[0], color=green, linestyle=":", label="t5-small as published")
    results.doubling(axes, "training pairs", sizes)
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    rows = [
        [f"{n:,}", system, score.text, score.verdict]
        for n, own in scores.items()
        for system, score in own.items()
    ]
    rows += [[f"{n:,}", "t5-small", f"{bleu:.1f}", ""] for n, bleu in t5.items()]
    note = "The LSTM is tested against the Transformer, and word2vec against a random start."
    results.write(figure, ["pairs", "", "BLEU", "difference"], rows, note)


if __name__ == "__main__":
    app.run(main)
