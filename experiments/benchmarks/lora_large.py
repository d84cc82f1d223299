"""The peak memory of LoRA on a model of NLLB-200's distilled 600M shape, with random weights.

It is that of the whole `tx train` process: loading, steps of 1,024 target tokens, saving and
validating. A second launch resumes the run.
"""

import tempfile
from pathlib import Path

import jax
from absl import app, flags
from measuring import machine, run_python

import tx

STEPS = flags.DEFINE_integer("steps", 2, "In the first launch. The second takes one more.")
PARENT = flags.DEFINE_string("make_parent", None, "Only write the model to this folder.")

ROWS = 256_206
SHAPE = {"encoder_layers": 12, "decoder_layers": 12, "d_model": 1024, "heads": 16, "d_ff": 4096}
PAIRS = {"data.train": "multi30k:train", "data.max_pairs": 1000, "data.valid_size": 4}


def make_parent(folder: str) -> None:
    """Pieces that no text has fill its vocabulary up."""
    data = tx.prepare(tx.preset().override(PAIRS))
    unused = [f"<unused{i}>" for i in range(ROWS - data.vocabulary.size)]
    config = data.config.override({"model": SHAPE, "data.vocab_size": ROWS})
    params = tx.init_params(tx.build_model(config), jax.random.key(0))
    tx.Translator(config, data.vocabulary.reserving(unused), params).save(folder)


def main(_: list[str]) -> None:
    if PARENT.value:
        make_parent(PARENT.value)
        return
    with tempfile.TemporaryDirectory() as scratch:
        parent, run = Path(scratch, "parent"), Path(scratch, "run")
        run_python(__file__, f"--make_parent={parent}")  # A child's peak starts from this one's.
        settings = PAIRS | {"train.init_from": parent, "train.lora": 16, "train.log_every": 1}
        given = [f"--{name}={value}" for name, value in settings.items()]
        print(machine())
        for name, steps in ("a new run", STEPS.value), ("resumed", STEPS.value + 1):
            train = "-m", "tx", "train", f"--workdir={run}", f"--train.steps={steps}", *given
            peak = run_python(*train, is_quiet=False).peak_bytes
            print(f"{name}: {peak / 1e9:.2f} GB at its peak", flush=True)
        for path in run / "frozen.npz", run / "checkpoints" / str(steps):
            size = sum(x.stat().st_size for x in (path, *path.rglob("*")) if x.is_file())
            print(f"{path.relative_to(run)}: {size / 1e9:.2f} GB")


if __name__ == "__main__":
    app.run(main)
