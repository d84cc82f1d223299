"""How do the time and memory of one encoder layer, forwards and backwards, grow with length?"""

import statistics
import timeit

import jax
import numpy as np
import results
from absl import app
from scipy import stats

import tx

LAYERS = {
    "full": {"attention": "full"},
    "local": {"attention": "local", "window": 16},
    "linear": {"attention": "linear"},
    "LSTM": {"arch": "lstm"},
}
SHAPE = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 64, "heads": 1, "d_ff": 64}
FITTED = 4  # The longest lengths, at which fixed costs no longer count.
REPEATS = 7


def cost(layer: dict, length: int) -> tuple[float, float]:
    """Seconds, and the bytes that the compiler sets aside, for a row packed with two sentences."""
    model = tx.build_model(tx.preset().override({"model": SHAPE | layer, "data.vocab_size": 64}))
    index, border = np.arange(length)[None], length * 3 // 4
    tokens = tx.nn.Tokens(index % 64, 1 + index // border, index % border)
    first = jax.tree.map(lambda x: x[:, :1], tokens)
    variables = model.lazy_init(jax.random.key(0), *jax.eval_shape(lambda: (first, first)))

    def total(variables: dict, tokens: tx.nn.Tokens) -> jax.Array:
        return (model.apply(variables, tokens, method="encode") ** 3).sum()

    compiled = jax.jit(jax.grad(total)).lower(variables, tokens).compile()
    times = timeit.repeat(
        lambda: jax.block_until_ready(compiled(variables, tokens)), number=1, repeat=1 + REPEATS
    )
    return statistics.median(times[1:]), compiled.memory_analysis().temp_size_in_bytes


def exponent(lengths: list[int], values: list[float]) -> str:
    """The slope on logarithmic axes, with its 95% interval."""
    fit = stats.linregress(np.log(lengths[-FITTED:]), np.log(values[-FITTED:]))
    return f"{fit.slope:.2f} ± {fit.stderr * stats.t.ppf(0.975, FITTED - 2):.2f}"


def main(_: list[str]) -> None:
    tx.devices()
    lengths = [2**n for n in (range(4, 8) if results.QUICK.value else range(8, 15))]
    figure, panels = results.panels("Milliseconds", "Memory, in MB")
    rows = []
    for name, layer in LAYERS.items():
        costs = [results.remembered(f"{name} {n}", lambda a=(layer, n): cost(*a)) for n in lengths]
        rows.append([name])
        for axes, values in zip(panels, (np.array(costs) * [1e3, 1e-6]).T.tolist(), strict=True):
            axes.plot(lengths, values, "o-", ms=5, label=name)
            rows[-1] += [f"{values[-1]:,.0f}", exponent(lengths, values)]
    for axes in panels:
        results.doubling(axes, "tokens", lengths[::2])
        axes.set_yscale("log")
    panels[0].legend(frameon=False)
    longest = f"at {lengths[-1]:,}"
    results.write(figure, ["", f"ms {longest}", "exponent", f"MB {longest}", "exponent"], rows)


if __name__ == "__main__":
    app.run(main)
