"""Training speed and memory of tx and of PyTorch's nn.Transformer, measured in turn.

Both train the same shape on the same pairs with the same vocabulary, 2,048 real target tokens a
step, Adam, dropout 0.1 and label smoothing. Padding is not counted, and neither is the warm-up.
"""

import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from absl import app, flags
from measuring import machine, run_python, spread

import tx

CORPUS = flags.DEFINE_string("corpus", "multi30k-tok", "A SPEC.")
SHAPE = flags.DEFINE_enum("shape", "tiny", ["demo", "tiny", "base"], "The preset to take it from.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Turns for each contender.")
STEPS = flags.DEFINE_integer("steps", 40, "Steps that are timed in a turn.")

BATCH_TOKENS = 2048
VOCAB_SIZE = 6144
HERE = Path(__file__).parent


class Turn(NamedTuple):
    tokens_per_second: float
    peak_bytes: int
    precision: str
    hardware: str


def warm_up() -> int:
    return max(STEPS.value // 8, 3)  # The first steps touch their memory for the first time.


def run_tx(workdir: Path) -> tuple[Turn, float]:
    """Also the seconds up to the first step."""
    shape = tx.preset(SHAPE.value).model
    settings = {
        "data.train": CORPUS.value,
        "data.valid_size": 1,
        "data.vocab_size": VOCAB_SIZE,
        "train.batch_tokens": BATCH_TOKENS,
        "train.steps": warm_up() + STEPS.value + 1,  # The last ends in a checkpoint.
        "train.log_every": 1,
    }
    for name in ("encoder_layers", "decoder_layers", "d_model", "heads", "d_ff"):
        settings[f"model.{name}"] = getattr(shape, name)
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    measured = run_python("-m", "tx", "train", f"--workdir={workdir}", "--preset=base", *arguments)
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    logged = {line["step"]: line for line in lines if "loss" in line}
    first, last = logged[warm_up()], logged[warm_up() + STEPS.value]
    tokens, seconds = (last[key] - first[key] for key in ("target_tokens", "seconds"))
    (launch,) = json.loads((workdir / "tx-run.json").read_text())["launches"]
    turn = Turn(tokens / seconds, measured.peak_bytes, launch["precision"], launch["devices"])
    return turn, logged[1]["seconds"]


def run_peer(workdir: Path, pairs: Path) -> tuple[Turn, dict[str, float]]:
    """Also the corpus's tokens on each side."""
    measured = run_python(HERE / "pytorch_peer.py", workdir, pairs, warm_up(), STEPS.value)
    result = json.loads(measured.output)
    turn = Turn(result["tokens_per_second"], measured.peak_bytes, result["precision"], "")
    return turn, result["tokens"]


def flops_a_target_token(sources_a_target: float) -> float:
    """Two for each weight that a token meets, and twice that again in the backward pass."""
    shape = tx.preset(SHAPE.value).model
    projection, feed_forward = shape.d_model**2, 2 * shape.d_model * shape.d_ff
    source = shape.encoder_layers * (4 * projection + feed_forward)
    source += shape.decoder_layers * 2 * projection
    target = shape.decoder_layers * (6 * projection + feed_forward) + VOCAB_SIZE * shape.d_model
    return 6 * (sources_a_target * source + target)


def main(_: list[str]) -> None:
    ours, theirs, starts, rates = [], [], [], []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = scratch  # So the first turn compiles.
        pairs = Path(scratch, "pairs.jsonl")
        pairs.write_text(run_python("-m", "tx", "corpus", f"--data.train={CORPUS.value}").output)
        for workdir in (Path(scratch, str(i)) for i in range(ROUNDS.value)):
            (turn, start), (peer, tokens) = run_tx(workdir), run_peer(workdir, pairs)
            ours.append(turn)
            theirs.append(peer)
            starts.append(start)
            rates.append(float(run_python(HERE / "matmul_rate.py", turn.precision).output))
    print(f"Training the {SHAPE.value} shape on {turn.hardware}; {machine()}\n")
    print("| | target tokens/s | peak host memory, GB |\n| --- | --- | --- |")
    for name, turns in ("tx", ours), ("PyTorch", theirs):
        precisions = " or ".join(sorted({turn.precision for turn in turns}))
        speeds = spread([turn.tokens_per_second for turn in turns], ",.0f")
        print(f"| {name}, {precisions} | {speeds} | {max(t.peak_bytes for t in turns) / 1e9:.2f} |")
    ratios = [a.tokens_per_second / b.tokens_per_second for a, b in zip(ours, theirs, strict=True)]
    print(f"| ratio | {spread(ratios, '.2f')} | |\n")
    flops = flops_a_target_token(tokens["source"] / tokens["target"])
    shares = [turn.tokens_per_second * flops / rate for turn, rate in zip(ours, rates, strict=True)]
    gigaflops = spread([rate / 1e9 for rate in rates], ",.0f")
    print(f"tx reaches {spread(shares, '.0%')} of the matmul rate, {gigaflops} GFLOP/s.")
    cached = f", and {statistics.median(starts[1:]):.0f} s from the cache" if starts[1:] else ""
    print(f"Its first step ends after {starts[0]:.0f} s with compiling{cached}.")
    minutes = [20 * tokens["target"] / turn.tokens_per_second / 60 for turn in theirs]
    print(f"PyTorch would take {spread(minutes, ',.1f')} minutes for 20 epochs.\n")


if __name__ == "__main__":
    app.run(main)
