"""Why QKᵀ is divided by √d_k: the softmax at the start, and BLEU after training."""

import jax
import jax.numpy as jnp
import numpy as np
import results
import training
from absl import app

import tx

SCALES = {"inverse_sqrt": ("1/√d_k", -0.5), "one": ("1", 0.0), "inverse": ("1/d_k", -1.0)}
WIDTHS = 2, 8, 32, 128, 512
QUERIES, KEYS = 2000, 32


def softmax_at_random(d_k: int, scale: float) -> list[float]:
    """With unit normal q and k: the scores' variance, the entropy, the gradient at scores and q."""
    random = np.random.default_rng(0)
    q, k = (random.normal(size=(QUERIES, n, 1, d_k)).astype("f") for n in (1, KEYS))
    weights, back = jax.vjp(
        lambda bias, q: tx.nn.attention_weights(q, k, scale=scale, bias=bias),
        jnp.zeros((QUERIES, 1, 1, KEYS)),
        q,
    )
    gradients = back(random.normal(size=weights.shape).astype("f"))
    bits = jax.scipy.special.entr(weights).sum(axis=-1) / np.log(2)
    variance = np.var(scale * np.sum(q * k, axis=-1))
    at_scores, at_q = (np.linalg.norm(gradient, axis=-1) for gradient in gradients)
    measures = variance, bits.mean(), np.median(at_scores), np.median(at_q), at_q.mean()
    return [float(x) for x in measures]


def main(_: list[str]) -> None:
    tx.devices()
    trained, scores = (8,) if results.QUICK.value else (8, 128), {}
    for d_k in trained:
        config = training.config(
            training.SMALL, training.ADAM, {"model.heads": 2, "model.d_k": d_k}
        )
        runs = training.train(f"d_k{d_k}", config, "model.attention_scale", list(SCALES))
        scores[d_k] = training.compare(runs)
    figure, panels = results.panels(
        "Variance of the scores",
        f"Entropy of the weights over {KEYS} keys, in bits",
        "Gradient that reaches the scores, median",
        "Gradient that reaches q, median",
        "Gradient that reaches q, mean",
        "BLEU after training",
    )
    rows = []
    for name, (label, power) in SCALES.items():
        measured = {d_k: softmax_at_random(d_k, d_k**power) for d_k in WIDTHS}
        for axes, values in zip(panels, zip(*measured.values(), strict=True), strict=False):
            axes.plot(WIDTHS, values, "o-", ms=5, label=f"scale {label}")
        results.plot_seeds(panels[-1], {d_k: scores[d_k][name].bleu for d_k in trained})
        rows += [
            [d_k, label, *(f"{x:.3g}" for x in measured[d_k]), *scores[d_k][name][1:]]
            for d_k in trained
        ]
    for axes, scale in zip(panels, ("log", "linear", "log", "log", "log", "linear"), strict=True):
        results.doubling(axes, "d_k", trained if axes is panels[-1] else WIDTHS)
        axes.set_yscale(scale)
    panels[0].legend(frameon=False)
    gradients = "median at scores", "median at q", "mean at q"
    header = "d_k", "scale", "variance", "entropy", *gradients, "BLEU", "against 1/√d_k"
    results.write(figure, header, sorted(rows, key=lambda row: row[0]))


if __name__ == "__main__":
    app.run(main)
