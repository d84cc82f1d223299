"""How fast one thread makes the paper's batches. This times tx's insides, so it imports them."""

import itertools
import tempfile
import time
import timeit

from absl import app, flags
from measuring import machine, spread

import tx
from tx.runtime.devices import local_devices
from tx.storage.workdir import Workdir
from tx.training.preparation import prepare_run
from tx.training.step_inputs import hyperparameters, step_inputs

CORPUS = flags.DEFINE_string("corpus", "multi30k-tok", "A SPEC.")

STEPS = 100


def small_batches(config: tx.Config) -> list[float]:
    """Milliseconds for one batch of the default preset's size."""
    data = tx.prepare(config.override({"train.batch_tokens": 2048}))
    steps = itertools.count()
    seconds = timeit.repeat(lambda: data.batch(next(steps)), number=STEPS, repeat=5)
    return [each / STEPS * 1e3 for each in seconds]


def main(_: list[str]) -> None:
    config = tx.preset("base").override({"data.train": CORPUS.value, "data.vocab_size": 6144})
    with tempfile.TemporaryDirectory() as empty:
        batches, devices = prepare_run(config, Workdir(empty)).batches, local_devices()
    speeds = []
    for first in range(1, 5 * STEPS, STEPS):
        started, tokens = time.perf_counter(), 0
        for step in range(first, first + STEPS):
            batch = batches.at(step)
            step_inputs(batch, hyperparameters(config, step, 5 * STEPS), len(devices), 1)
            tokens += (batch.target.segments > 0).sum()
        speeds.append(tokens / (time.perf_counter() - started) / 1e6)
    print(f"The input pipeline yields {spread(speeds, '.1f')} M target tokens/s; {machine()}")
    print(f"A batch of 2,048 tokens takes {spread(small_batches(config), '.2f')} ms.\n")


if __name__ == "__main__":
    app.run(main)
