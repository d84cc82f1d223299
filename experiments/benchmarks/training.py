"""Training speed and memory of tx and of PyTorch's nn.Transformer, measured in turn.

Both train the same shape on the same pairs with the same vocabulary and as many real target tokens
a step, with Adam, dropout 0.1 and label smoothing. Padding is not counted, and neither is the
warm-up. PyTorch uses all the cores, or one GPU: on a machine with more, give --devices=1.

    training.py --shape=base --steps=3 --devices=2 --also=devices=8
"""

import json
import math
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from absl import app, flags
from measuring import logged_losses, machine, run_python, spread
from sentencepiece import SentencePieceProcessor

import tx

CORPUS = flags.DEFINE_string("corpus", "multi30k-tok", "A SPEC.")
SHAPE = flags.DEFINE_enum("shape", "tiny", ["demo", "tiny", "base"], "The preset to take it from.")
BATCH_TOKENS = flags.DEFINE_integer("batch_tokens", 2048, "Target tokens a step.")
VOCAB_SIZE = flags.DEFINE_integer("vocab_size", 6144, "Subwords.")
DEVICES = flags.DEFINE_integer("devices", None, "How many tx uses. Unset: its default.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Turns for each contender.")
STEPS = flags.DEFINE_integer("steps", 40, "Steps that are timed in a turn, at least.")
ALSO = flags.DEFINE_multi_string("also", [], "NAME=VALUE: a further row, for tx with this flag.")
PEER = flags.DEFINE_enum(
    "peer", "auto", ["auto", "compiled", "none"], "auto tries torch.compile only on a GPU."
)
MEMORY = flags.DEFINE_bool("memory", True, "Let tx save and validate, and show the peak memory.")
LIMIT = flags.DEFINE_bool("limit", True, "Also measure the matmul rate.")

HERE = Path(__file__).parent
# Dense bfloat16 FLOP/s as their makers give them, by the start of the name that JAX reports.
PEAKS = {
    "NVIDIA H100 80GB HBM3": 989e12,
    "NVIDIA H100 PCIe": 756e12,
    "NVIDIA H200 NVL": 835e12,
    "NVIDIA H200": 989e12,
    "NVIDIA A100": 312e12,
    "NVIDIA L40S": 362e12,
    "NVIDIA L40": 181e12,
    "NVIDIA L4": 121e12,
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v5": 459e12,
    "TPU v6 lite": 918e12,
}


class Turn(NamedTuple):
    tokens_per_second: float
    peak_bytes: int
    precision: str
    hardware: str  # Of tx, such as "2 × cpu".


def warm_up() -> int:
    return max(STEPS.value // 8, 3)  # The first steps touch their memory for the first time.


def timed_steps() -> int:
    """Whole intervals of the log. A line for each step would make an accelerator wait for it."""
    return math.ceil(STEPS.value / warm_up()) * warm_up()


def run_tx(workdir: Path, also: str = "") -> Turn:
    shape, end = tx.preset(SHAPE.value).model, warm_up() + timed_steps()
    settings = {
        "data.train": CORPUS.value,
        "data.valid_size": 1,
        "data.vocab_size": VOCAB_SIZE.value,
        "train.batch_tokens": BATCH_TOKENS.value,
        "train.steps": end + 1,  # The last ends in a checkpoint.
        "train.log_every": warm_up(),
        "train.eval_every": end + 1,
        "train.checkpoint_every": end + 1,
    }
    for name in ("encoder_layers", "decoder_layers", "d_model", "heads", "d_ff"):
        settings[f"model.{name}"] = getattr(shape, name)
    settings |= {"devices": DEVICES.value} if DEVICES.value else {}
    settings |= [also.split("=", 1)] if also else []
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    measured = run_python(
        *("-m", "tx", "train", f"--workdir={workdir}", "--preset=base", *arguments),
        until=None if MEMORY.value else lambda: end in logged_losses(workdir),
    )
    first, last = map(logged_losses(workdir).get, (warm_up(), end))
    tokens, seconds = (last[key] - first[key] for key in ("target_tokens", "seconds"))
    (launch,) = json.loads((workdir / "tx-run.json").read_text())["launches"]
    return Turn(tokens / seconds, measured.peak_bytes, launch["precision"], launch["devices"])


def describe_task(workdir: Path) -> dict[str, Any]:
    """What tx has trained on in a workdir, for the peer. Targets stand behind the start token."""
    config = json.loads((workdir / "config.json").read_text())
    pieces = SentencePieceProcessor(str(workdir / "sentencepiece.model"))
    corpus = run_python("-m", "tx", "corpus", f"--data.train={CORPUS.value}").output
    sources, targets = map(list, zip(*map(json.loads, corpus.split("\n")[:-1]), strict=True))
    pairs = zip(
        pieces.encode(sources, add_eos=True),
        pieces.encode(targets, add_bos=True, add_eos=True),
        strict=True,
    )
    return {
        "shape": config["model"],
        "vocab_size": pieces.vocab_size(),
        "batch_tokens": BATCH_TOKENS.value,
        "pairs": [pair for pair in pairs if max(map(len, pair)) <= config["data"]["max_length"]],
    }


def run_peer(task: Path, hardware: str) -> Turn:
    """PyTorch on the kind of device that tx had, in the fastest of the ways that it tries."""
    device = "cpu" if hardware.endswith("cpu") else "cuda"
    way = "compiled" if device == "cuda" or PEER.value == "compiled" else "eager"
    arguments = task, warm_up(), timed_steps(), device, way
    measured = run_python(HERE / "pytorch_peer.py", *arguments, is_quiet=False)
    speeds = json.loads(measured.output.splitlines()[-1])
    if len(speeds) > 1:
        print(f"PyTorch's ways: {'; '.join(f'{k} {v:,.0f}' for k, v in speeds.items())}.\n")
    best = max(speeds, key=speeds.get)
    return Turn(speeds[best], measured.peak_bytes, best, "")


def matmul_rate(turn: Turn) -> float:
    devices = turn.hardware.split()[0]
    return float(run_python(HERE / "matmul_rate.py", turn.precision, devices).output)


def peak_rate(turn: Turn) -> float | None:
    count, _, kind = turn.hardware.split(" ", 2)
    peaks = (int(count) * peak for name, peak in PEAKS.items() if kind.startswith(name))
    return next(peaks, None) if turn.precision == "bfloat16" else None


def flops_a_target_token(sources_a_target: float, vocab_size: int) -> float:
    """Two for each weight that a token meets, and twice that again in the backward pass."""
    shape = tx.preset(SHAPE.value).model
    projection, feed_forward = shape.d_model**2, 2 * shape.d_model * shape.d_ff
    source = shape.encoder_layers * (4 * projection + feed_forward)
    source += shape.decoder_layers * 2 * projection
    target = shape.decoder_layers * (6 * projection + feed_forward) + vocab_size * shape.d_model
    return 6 * (sources_a_target * source + target)


def print_table(turns: dict[str, list[Turn]]) -> None:
    """A row for each contender, then tx against PyTorch and each further row against tx."""
    columns = ["target tokens/s", *["peak host memory, GB"] * MEMORY.value]

    def row(name: str, *cells: str) -> None:
        print(f"| {' | '.join([name, *cells[: len(columns)]])} |")

    row("", *columns)
    row("---", "---", "---")
    peaks = {name: max(turn.peak_bytes for turn in each) for name, each in turns.items()}
    for name, each in turns.items():
        precisions = " or ".join(sorted({turn.precision for turn in each}))
        speeds = spread([turn.tokens_per_second for turn in each], ",.0f")
        row(f"{name}, {precisions}", speeds, f"{peaks[name] / 1e9:.2f}")
    for name in list(turns)[1:]:
        one, other = ("tx", name) if name == "PyTorch" else (name, "tx")
        both = zip(turns[one], turns[other], strict=True)
        ratios = spread([a.tokens_per_second / b.tokens_per_second for a, b in both], ".2f")
        row(f"{one} against {other}", ratios, f"{peaks[one] / peaks[other]:.2f}")
    print()


def print_limits(turns: dict[str, list[Turn]], rates: list[float], task: dict[str, Any]) -> None:
    sources, targets = (sum(map(len, side)) for side in zip(*task["pairs"], strict=True))
    targets -= len(task["pairs"])  # The start tokens.
    flops = flops_a_target_token(sources / targets, task["vocab_size"])
    reached = [turn.tokens_per_second * flops for turn in turns["tx"]]
    if rates:
        shares = spread([ours / rate for ours, rate in zip(reached, rates, strict=True)], ".0%")
        gigaflops = spread([rate / 1e9 for rate in rates], ",.0f")
        print(f"tx reaches {shares} of the matmul rate, {gigaflops} GFLOP/s.")
    if peak := peak_rate(turns["tx"][0]):
        shares = spread([ours / peak for ours in reached], ".0%")
        print(f"tx reaches {shares} of the published peak, {peak / 1e12:,.0f} TFLOP/s.")
    if "PyTorch" in turns:
        minutes = [20 * targets / turn.tokens_per_second / 60 for turn in turns["PyTorch"]]
        print(f"PyTorch would take {spread(minutes, ',.1f')} minutes for 20 epochs.")
    print()


def name_of(also: str) -> str:
    return f"tx with `--{also}`" if also else "tx"


def race() -> None:
    turns: dict[str, list[Turn]] = {}
    rates, task, first_peaks = [], {}, {}

    def record(name: str, turn: Turn) -> None:
        peak = max(turn.peak_bytes, first_peaks.get(name, 0))
        turns.setdefault(name, []).append(turn._replace(peak_bytes=peak))
        print(f"{name}: {turn.tokens_per_second:,.0f} target tokens/s", file=sys.stderr)

    # A long batch's shape is compiled while the first steps run, so that turn is not timed.
    for also in ["", *ALSO.value] if MEMORY.value else []:
        with tempfile.TemporaryDirectory() as scratch:
            first_peaks[name_of(also)] = run_tx(Path(scratch, "run"), also).peak_bytes
    for _ in range(ROUNDS.value):
        with tempfile.TemporaryDirectory() as scratch:
            record("tx", run_tx(workdir := Path(scratch, "run")))
            task = task or describe_task(workdir)
            if PEER.value != "none":
                (file := Path(scratch, "task.json")).write_text(json.dumps(task))
                record("PyTorch", run_peer(file, turns["tx"][0].hardware))
            for j, also in enumerate(ALSO.value):
                record(name_of(also), run_tx(Path(scratch, str(j)), also))
        if LIMIT.value:
            rates.append(matmul_rate(turns["tx"][-1]))
    print(
        f"Training the {SHAPE.value} shape with {task['vocab_size']:,} subwords and "
        f"{BATCH_TOKENS.value:,} tokens a step on {turns['tx'][0].hardware}; {machine()}\n"
    )
    print_table(turns)
    print_limits(turns, rates, task)


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as compiled:
        if MEMORY.value:  # Compiling counts towards the peak, so the first run must do it.
            os.environ["JAX_COMPILATION_CACHE_DIR"] = compiled
        race()


if __name__ == "__main__":
    app.run(main)
