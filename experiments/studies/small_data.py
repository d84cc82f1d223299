"""On little data and without pre-training, can an LSTM beat the Transformer? And with it?"""

from pathlib import Path

import numpy as np
import results
import training
from absl import app, flags
from scipy import stats

import tx

FROM_SCRATCH = {
    "Transformer": ("tiny", None),
    "LSTM": ("lstm", None),
    "Transformer, word2vec": ("tiny", "word2vec"),
    "LSTM, word2vec": ("lstm", "word2vec"),
}
FINE_TUNED = "t5-small, fine-tuned"
VOCABULARIES = {1000: 2048, 4000: 3072, 10_000: 4096, 29_000: 6144}  # By the number of pairs.
SMALLER = 1000, 4000  # The sizes that also start from word2vec, and from t5-small.

SYSTEMS = flags.DEFINE_multi_enum(
    "system", [*FROM_SCRATCH, FINE_TUNED], [*FROM_SCRATCH, FINE_TUNED], "Only these; repeatable."
)
SIZES = flags.DEFINE_multi_enum(
    "pairs", list(map(str, VOCABULARIES)), list(map(str, VOCABULARIES)), "Likewise."
)


def splits() -> dict[str, str]:
    corpus = "demo" if results.QUICK.value else "multi30k"
    return {split: f"{corpus}:{split}" for split in ("train", "valid", "test")}


def test_bleu(run: Path) -> float:
    """Every system is scored so."""
    return tx.evaluate(run, splits()["test"], beam=5, length_penalty=1.0)["bleu"]


def from_scratch(system: str, pairs: int) -> list[float]:
    """Each seed trains at a slowly falling rate until three validations bring no new best."""
    (preset, vectors), interval = FROM_SCRATCH[system], round(3 * pairs**0.5, -1)
    settings = {
        "data": splits() | {"vocab_size": VOCABULARIES[pairs]},
        "model.word_vectors": vectors,
        "optimizer": {"schedule": "inverse_sqrt", "warmup_steps": 100},
        "train": {"steps": 100_000, "patience": 3, "batch_tokens": 1024},
        "train.ema_decay": 1 - 2 / interval,
        "train.eval_every": interval,
        "train.checkpoint_every": interval,
    }
    config = training.config(settings, preset=preset)
    name = f"{preset}-{vectors or 'random'}-{pairs}"
    return list(map(test_bleu, training.train(name, config, "data.max_pairs", [pairs])[pairs]))


def pretrained() -> Path:
    """In a quick run, the toy Transformer stands in."""
    if results.QUICK.value:
        return results.folder() / "tiny-random-1000" / "trials" / "001-seed0"
    if not (path := results.folder() / "t5-small").exists():
        tx.import_model("google-t5/t5-small", path, {"data.source": "en", "data.target": "de"})
    return path


def fine_tuned(pairs: int) -> list[float]:
    """With the recipe that `train.init_from` brings."""
    settings = {"data": splits(), "train.init_from": pretrained()}
    config = tx.preset().override(settings | ({"train.steps": 2} if results.QUICK.value else {}))
    runs = training.train(f"fine-tuned-{pairs}", config, "data.max_pairs", [pairs], one_by_one=True)
    return list(map(test_bleu, runs[pairs]))


def measured(system: str, pairs: int) -> list[float]:
    return results.remembered(
        f"{system}, {pairs} pairs, {training.seeds()} seeds",
        lambda: fine_tuned(pairs) if system == FINE_TUNED else from_scratch(system, pairs),
    )


def cell(scores: list[float], baseline: list[float]) -> str:
    if len(scores) < 2:
        return " ".join(f"{score:.1f}" for score in scores)
    text = f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"
    if scores is baseline or len(baseline) < 2:
        return text
    return f"{text} (p {stats.ttest_ind(scores, baseline, equal_var=False).pvalue:.2g})"


def main(_: list[str]) -> None:
    sizes = sorted(map(int, SIZES.value))[: 1 if results.QUICK.value else None]
    scores = {
        system: {n: measured(system, n) for n in sizes if n in SMALLER or "," not in system}
        for system in SYSTEMS.value
    }
    before = results.remembered("t5-small", lambda: test_bleu(pretrained()))
    figure, (axes,) = results.panels("BLEU on test2016", columns=1)
    for system, by_size in scores.items():
        results.plot_seeds(axes, by_size, label=system)
    axes.axhline(before, color=results.COLOURS[4], linestyle=":", label="t5-small as published")
    results.doubling(axes, "training pairs", sizes)
    axes.legend(frameon=False, fontsize=8)
    baseline = scores.get("Transformer", {})
    rows = [
        [f"{n:,}", *(cell(own.get(n, []), baseline.get(n, [])) for own in scores.values())]
        for n in sizes
    ]
    note = (
        f"Before fine-tuning, t5-small has {before:.1f}. "
        "p is from Welch's test over the seeds, against the Transformer, and is not corrected."
    )
    results.write(figure, ["pairs", *scores], rows, note)


if __name__ == "__main__":
    app.run(main)
