"""What a step costs the host: making the batch, handing it over, and reading and logging the loss.

It times `tx.train` with the default preset, but with devices that have nothing to compute: their
step takes the real state and batch, and returns at once. So it reaches into tx's insides.
With `--trials`, it times a sweep of so many seeds in one group.
"""

import itertools
import tempfile
import time
from typing import Any
from unittest import mock

import jax.numpy as jnp
import numpy as np
from absl import app, flags
from measuring import machine, spread

import tx
from tx.training import compiled_step
from tx.training.step import Metrics

CORPUS = flags.DEFINE_string("corpus", "multi30k-tok", "A SPEC.")
DEVICES = flags.DEFINE_integer("devices", None, "By default, all.")
TRIALS = flags.DEFINE_integer("trials", 1, "That train together.")

STEPS, TURNS = 500, 8


def idle_step(_: Any, state: Any, batch: Any, *rest: Any) -> tuple[Any, Metrics]:
    tokens = jnp.sum(batch.target.segments > 0)
    return state, Metrics(jnp.float32(tokens), tokens, {"gradient_norm": jnp.ones(())})


def main(_: list[str]) -> None:
    clocks, started, group_inputs = [], 0, compiled_step.group_inputs

    def counting(*arguments: Any) -> Any:
        nonlocal started
        started += 1
        return group_inputs(*arguments)

    def note(event: tx.Event) -> None:
        if "loss" in event.metrics and event.step % STEPS == 0 and event.config.train.seed == 0:
            clocks.append((time.perf_counter(), started))

    tx.register("callback", "note", note)

    length = dict.fromkeys(["steps", "eval_every", "checkpoint_every"], STEPS * TURNS)
    data = {"train": CORPUS.value, "valid_size": 1}
    config = tx.preset("tiny").override({"data": data, "train": length | {"callbacks": "note"}})
    with (
        tempfile.TemporaryDirectory() as run,
        mock.patch.object(compiled_step, "train_step", idle_step),
        mock.patch.object(compiled_step, "group_inputs", counting),
    ):
        if TRIALS.value == 1:
            tx.train(config, run, devices=DEVICES.value)
        else:
            tx.sweep(config, run, seeds=TRIALS.value, vectorise=TRIALS.value, devices=DEVICES.value)
    turns = [np.subtract(end, start) / STEPS for start, end in itertools.pairwise(clocks)]
    times, busy = [1e3 * seconds for seconds, _ in turns], [1 / steps for _, steps in turns]
    print(
        f"The host's share of a step of {TRIALS.value} is {spread(times, '.2f')} ms, and a trial "
        f"moves in {spread(busy, '.0%')} of its group's steps; {machine()}\n"
    )


if __name__ == "__main__":
    app.run(main)
