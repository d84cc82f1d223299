"""Do residual connections and LayerNorm keep a deep stack trainable? Does the batch matter?"""

from pathlib import Path

import numpy as np
import results
import training
import tuning
from absl import app

import tx

ARMS = {
    "post-norm": {"norm_position": "post"},
    "pre-norm": {"norm_position": "pre"},
    "no residual": {"norm_position": "post", "residual": False},
    "no norm": {"norm": "none"},
}


def response_to_batch(run: Path) -> tuple[float, float]:
    """How far a sentence's encoding moves in another batch; and if BatchNorm came after it."""
    translator, random = tx.load(run, devices=1), np.random.default_rng(0)
    encoder = tx.build_model(translator.config).bind({"params": translator.params}).encode
    batches = random.integers(300, 400, (2, 4, 10))
    batches[1, 0] = batches[0, 0]
    places = np.ones((4, 10), int), np.tile(np.arange(10), (4, 1))
    encoded = np.array([encoder(tx.nn.Tokens(ids, *places)) for ids in batches])
    over_batch = {"axis": (1, 2), "keepdims": True}
    normed = (encoded - encoded.mean(**over_batch)) / encoded.std(**over_batch)
    return float(np.ptp(encoded[:, 0], axis=0).max()), float(np.ptp(normed[:, 0], axis=0).max())


def tuned_runs(arm: str, depths: tuple[int, ...]) -> dict[int, tuple[tuning.Recipe, list[Path]]]:
    """Each depth's search starts from the recipe of the one before."""
    found, recipe = {}, tuning.Recipe(0.008, 250)
    for depth in depths:
        model = ARMS[arm] | {"encoder_layers": depth}
        config = training.config(training.SMALL, training.ADAM, {"model": model})
        found[depth] = recipe, _ = tuning.tuned(f"{arm.replace(' ', '-')}-{depth}", config, recipe)
    return found


def main(_: list[str]) -> None:
    depths = (1,) if results.QUICK.value else (1, 4, 12)
    tuned = {arm: tuned_runs(arm, depths) for arm in ARMS}
    scores = {n: training.compare({arm: tuned[arm][n][1] for arm in ARMS}) for n in depths}
    figure, (axes,) = results.panels("BLEU", columns=1)
    for arm in ARMS:
        results.plot_seeds(axes, {n: scores[n][arm].bleu for n in depths}, label=arm)
    results.doubling(axes, "layers in the encoder", depths)
    axes.legend(frameon=False, fontsize=9)
    rows = [[n, arm, *tuned[arm][n][0], *scores[n][arm][1:]] for n in depths for arm in ARMS]
    note = (
        "In another batch, a sentence's encoding moves by at most {:.1g}. "
        "With BatchNorm after it, by {:.1g}."
    ).format(*response_to_batch(tuned["post-norm"][depths[0]][1][0]))
    header = "layers", "", "rate", "warm-up", "BLEU", "against post-norm"
    results.write(figure, header, rows, note)


if __name__ == "__main__":
    app.run(main)
