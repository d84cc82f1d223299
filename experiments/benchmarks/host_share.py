"""What a step costs the host: making the batch, handing it over, and reading and logging the loss.

It times `tx.train` with the default preset, but with devices that have nothing to compute: their
step takes the real state and batch, and returns at once. So it reaches into tx's insides.
"""

import itertools
import tempfile
import time
from typing import Any
from unittest import mock

import jax.numpy as jnp
from absl import app, flags
from measuring import machine, spread

import tx
from tx.training import compiled_step
from tx.training.step import Metrics

CORPUS = flags.DEFINE_string("corpus", "multi30k-tok", "A SPEC.")
DEVICES = flags.DEFINE_integer("devices", None, "By default, all.")

STEPS, TURNS = 500, 8


def idle_step(_: Any, state: Any, batch: Any, *rest: Any) -> tuple[Any, Metrics]:
    tokens = jnp.sum(batch.target.segments > 0)
    return state, Metrics(jnp.float32(tokens), tokens, {"gradient_norm": jnp.ones(())})


def main(_: list[str]) -> None:
    clocks = []

    def note(event: tx.Event) -> None:
        if "loss" in event.metrics and event.step % STEPS == 0:
            clocks.append(time.perf_counter())

    length = dict.fromkeys(["steps", "eval_every", "checkpoint_every"], STEPS * TURNS)
    data = {"train": CORPUS.value, "valid_size": 1}
    config = tx.preset("tiny").override({"data": data, "train": length})
    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.object(compiled_step, "train_step", idle_step),
    ):
        tx.train(config, run, callbacks=[note], devices=DEVICES.value)
    times = [1e3 * (end - start) / STEPS for start, end in itertools.pairwise(clocks)]
    print(f"The host's share of a step is {spread(times, '.2f')} ms; {machine()}\n")


if __name__ == "__main__":
    app.run(main)
