"""Eight trials that vary seed, rate and dropout: in one compiled step, and one after another.

It compares their losses, counts their compilations, times the whole sweeps, and counts the
products in the step for a TPU and for CUDA. For that last part it reaches into tx's insides.
With `--parts=time --preset=multi30k --steps=2000 --seeds=4` it measures an accelerator's gain.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from absl import app, flags
from measuring import copy_multi30k, logged_losses, machine, run_python, spread

import tx

PARTS = flags.DEFINE_list("parts", "losses,time,products", "What to measure.")
PRESET = flags.DEFINE_enum("preset", "demo", ["demo", "multi30k"], "Of the sweeps that are timed.")
STEPS = flags.DEFINE_integer("steps", None, "Of their trials. By default the preset's.")
SEEDS = flags.DEFINE_integer("seeds", 2, "At each of their four points.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each is timed.")

VARY = "--vary=optimizer.learning_rate=0.003,0.01", "--vary=model.dropout=0.1,0.2"
# The demo's model on a little of Multi30k, so that 20 steps have rows of two lengths.
TWO_LENGTHS = {
    **{"data.train": "multi30k-tok", "data.source": "en", "data.target": "de"},
    **{"data.valid": "", "data.test": "", "data.max_pairs": 300, "data.valid_size": 8},
    **{"train.steps": 20, "train.log_every": 1, "train.precision": "float32"},
}


def sweep(vectorise: int, *settings: str, **environment: str) -> tuple[float, dict]:
    """Its seconds with an empty cache, and each trial's loss at each logged step."""
    with tempfile.TemporaryDirectory() as scratch:
        cache, folder = Path(scratch, "cache"), Path(scratch, "sweep")
        if any("multi30k" in setting for setting in settings):
            copy_multi30k(cache)
        options = f"--workdir={folder}", f"--vectorise={vectorise}", *VARY, *settings
        with mock.patch.dict(os.environ, TX_CACHE=str(cache), **environment):
            seconds = run_python("-m", "tx", "sweep", *options).seconds
        lines = {run.name: logged_losses(run) for run in (folder / "trials").iterdir()}
    return seconds, {(run, n): x["loss"] for run in lines for n, x in lines[run].items()}


def short_sweep(vectorise: int, devices: int) -> tuple[dict, int]:
    """Its losses, and how many of the programs that JAX compiled have an optimizer in them."""
    settings = [f"--{name}={value}" for name, value in TWO_LENGTHS.items()]
    settings += "--preset=demo", "--seeds=2", f"--devices={devices}"
    with tempfile.TemporaryDirectory() as dumps:
        _, found = sweep(vectorise, *settings, JAX_DUMP_IR_TO=dumps, JAX_PLATFORMS="cpu")
        programs = (file.read_text() for file in Path(dumps).glob("*.mlir"))
        return found, sum(bool(re.search(r"optimizer\)?/", text)) for text in programs)


def losses() -> Iterator[str]:
    data = tx.prepare(tx.preset("demo").override(TWO_LENGTHS))
    lengths = len({data.batch(step).labels.shape for step in range(20)})
    yield "| CPU devices | losses | largest difference | row lengths | compilations | in turn |"
    yield "| --- " * 6 + "|"
    for devices in 1, 4:
        (together, count), (alone, in_turn) = (short_sweep(n, devices) for n in (8, 1))
        most = max(abs(together[key] - alone[key]) for key in alone)
        yield f"| {devices} | {len(alone)} | {most:.1e} | {lengths} | {count} | {in_turn} |"


def time() -> Iterator[str]:
    settings = [f"--preset={PRESET.value}", f"--seeds={SEEDS.value}"]
    settings += [f"--train.steps={STEPS.value}"] if STEPS.value else []
    trials = 4 * SEEDS.value
    seconds: dict[int, list[float]] = {1: [], trials: []}
    for turn in range(TURNS.value):
        for vectorise in sorted(seconds, reverse=bool(turn % 2)):
            seconds[vectorise].append(sweep(vectorise, *settings)[0])
    yield "| --vectorise | seconds | trials an hour, against 1 |\n| --- | --- | --- |"
    for vectorise, times in seconds.items():
        gains = [alone / own for alone, own in zip(seconds[1], times, strict=True)]
        yield f"| {vectorise} | {spread(times, '.0f')} | {spread(gains, '.2f')} |"


def products() -> Iterator[str]:
    """Of `tiny` in bfloat16 on one chip. A layer's are written once, and called for each layer."""
    import jax

    from tx.runtime import parallel
    from tx.training import compiled_step

    settings = {"data.train": "multi30k-tok:train", "train.precision": "bfloat16"}
    data = tx.prepare(tx.preset("tiny").override(settings))
    config = data.config.override({"train.accumulation": 1})
    step = compiled_step.step_for(config, data.vocabulary, tx.devices()[:1])

    def count(platform: str, trials: int) -> str:
        def lower(function: Any, _: Any, *shapes: Any) -> jax.stages.Lowered:
            stacked = jax.tree.map(lambda x: x.update(shape=(1, *x.shape)), shapes)
            return jax.jit(function).trace(*stacked).lower(lowering_platforms=(platform,))

        with (
            mock.patch.object(parallel, "lower", lower),
            mock.patch.object(compiled_step, "compile_in_background") as compiling,
        ):
            compiled_step.shared_programs.cache_clear()
            step.with_places(trials).compile_ahead([data.batch(1)])
        return str(compiling.call_args.args[0].as_text().count("stablehlo.dot_general"))

    sizes = 1, 2, 8, 16
    yield f"| matrix products, for so many trials | {' | '.join(map(str, sizes))} |"
    yield "| --- " * (len(sizes) + 1) + "|"
    for platform in "tpu", "cuda":
        yield f"| {platform} | {' | '.join(count(platform, trials) for trials in sizes)} |"


def main(_: list[str]) -> None:
    for part in PARTS.value:
        print(*{"losses": losses, "time": time, "products": products}[part](), "", sep="\n")
    print(f"{machine()}\n")


if __name__ == "__main__":
    app.run(main)
