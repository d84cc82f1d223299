"""On little data and without pre-training, can an LSTM beat the Transformer?"""

import numpy as np
import results
import training
from absl import app
from scipy import stats

import tx

SYSTEMS = {
    "Transformer": ("tiny", None),
    "LSTM": ("lstm", None),
    "Transformer, word2vec": ("tiny", "word2vec"),
    "LSTM, word2vec": ("lstm", "word2vec"),
}
VOCABULARIES = {1000: 2048, 3000: 3072, 9000: 4096, 29000: 6144}  # By the number of pairs.
MOST_WITH_VECTORS = 3000


def test_bleu(system: str, pairs: int) -> list[float]:
    """Each seed trains at a slowly falling rate until three validations bring no new best."""
    (preset, vectors), corpus = SYSTEMS[system], "demo" if results.QUICK.value else "multi30k"
    interval = round(3 * pairs**0.5, -1)
    settings = {
        "data": {split: f"{corpus}:{split}" for split in ("train", "valid", "test")},
        "data.vocab_size": VOCABULARIES[pairs],
        "model.word_vectors": vectors,
        "optimizer": {"schedule": "inverse_sqrt", "warmup_steps": 100},
        "train": {
            "steps": 100_000,
            "patience": 3,
            "batch_tokens": 1024,
            "ema_decay": 1 - 2 / interval,
        },
        "train.eval_every": interval,
        "train.checkpoint_every": interval,
    }
    config, name = (
        training.config(settings, preset=preset),
        f"{preset}-{vectors or 'random'}-{pairs}",
    )
    (runs,) = training.train(name, config, "data.max_pairs", [pairs]).values()
    return [tx.evaluate(run, devices=1)["bleu"] for run in runs]


def cell(scores: list[float], baseline: list[float]) -> str:
    if len(scores) < 2:
        return " ".join(f"{score:.1f}" for score in scores)
    p = stats.ttest_ind(scores, baseline, equal_var=False).pvalue
    return f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}" + f" (p {p:.2g})" * (
        scores is not baseline
    )


def main(_: list[str]) -> None:
    sizes, scores = (
        list(VOCABULARIES)[: 1 if results.QUICK.value else None],
        {s: {} for s in SYSTEMS},
    )
    for pairs in sizes:
        for system, (_, vectors) in SYSTEMS.items():
            if pairs <= MOST_WITH_VECTORS or not vectors:
                name = f"{system}, {pairs}"
                scores[system][pairs] = results.remembered(
                    name, lambda a=(system, pairs): test_bleu(*a)
                )
    figure, (axes,) = results.panels("BLEU on test2016", columns=1)
    for system, by_size in scores.items():
        results.plot_seeds(axes, by_size, label=system)
    results.doubling(axes, "training pairs", sizes)
    axes.legend(frameon=False, fontsize=9)
    rows = [
        [f"{n:,}", *(cell(own.get(n, []), scores["Transformer"][n]) for own in scores.values())]
        for n in sizes
    ]
    note = "p is from Welch's test over the seeds, against the Transformer, and is not corrected."
    results.write(figure, ["pairs", *SYSTEMS], rows, note)


if __name__ == "__main__":
    app.run(main)
