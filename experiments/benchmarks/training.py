"""Training speed and memory of tx and of PyTorch's nn.Transformer, measured in turn.

Both train the same shape on the same pairs with the same vocabulary, 2,048 real target tokens a
step, Adam, dropout 0.1 and label smoothing. Padding is not counted, and neither is the warm-up.
"""

import json
import tempfile
from pathlib import Path

from absl import app, flags
from measuring import machine, run_python, spread

import tx

CORPUS = flags.DEFINE_string("corpus", "multi30k-tok", "A SPEC.")
SHAPE = flags.DEFINE_enum("shape", "tiny", ["demo", "tiny", "base"], "The preset to take it from.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "Turns for each contender.")
STEPS = flags.DEFINE_integer("steps", 40, "Steps that are timed in a turn.")

BATCH_TOKENS = 2048
WARM_UP = 5  # Steps.


def run_tx(workdir: Path) -> tuple[float, int]:
    shape = tx.preset(SHAPE.value).model
    settings = {
        "data.train": CORPUS.value,
        "data.valid_size": 1,
        "data.vocab_size": 6144,
        "train.batch_tokens": BATCH_TOKENS,
        "train.steps": WARM_UP + STEPS.value + 1,
        "train.log_every": 1,
    }
    for name in ("encoder_layers", "decoder_layers", "d_model", "heads", "d_ff"):
        settings[f"model.{name}"] = getattr(shape, name)
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    measured = run_python("-m", "tx", "train", f"--workdir={workdir}", "--preset=base", *arguments)
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    logged = {line["step"]: line for line in lines if "loss" in line}
    first, last = logged[WARM_UP], logged[WARM_UP + STEPS.value]
    tokens, seconds = (last[key] - first[key] for key in ("target_tokens", "seconds"))
    return tokens / seconds, measured.peak_bytes


def run_peer(workdir: Path, pairs: Path) -> tuple[float, int, str]:
    script = Path(__file__).with_name("pytorch_peer.py")
    measured = run_python(script, workdir, pairs, WARM_UP, STEPS.value)
    result = json.loads(measured.output)
    return result["tokens_per_second"], measured.peak_bytes, result["precision"]


def main(_: list[str]) -> None:
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        pairs = Path(scratch, "pairs.jsonl")
        pairs.write_text(run_python("-m", "tx", "corpus", f"--data.train={CORPUS.value}").output)
        for turn in range(ROUNDS.value):
            ours.append(run_tx(Path(scratch, str(turn))))
            theirs.append(run_peer(Path(scratch, str(turn)), pairs))
    print(f"{SHAPE.value} shape, {machine()}; median (lowest–highest) of {ROUNDS.value} rounds\n")
    print("| | target tokens/s | peak memory, GB |\n| --- | --- | --- |")
    precisions = " or ".join(sorted({precision for *_, precision in theirs}))
    for name, turns in ("tx", ours), (f"PyTorch, {precisions}", theirs):
        speeds, peaks = [turn[0] for turn in turns], [turn[1] / 1e9 for turn in turns]
        print(f"| {name} | {spread(speeds, ',.0f')} | {max(peaks):.2f} |")
    ratios = [a[0] / b[0] for a, b in zip(ours, theirs, strict=True)]
    print(f"| ratio | {spread(ratios, '.2f')} | |")


if __name__ == "__main__":
    app.run(main)
