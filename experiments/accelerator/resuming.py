"""A run that is killed and resumed, against one that is not. Each half is a process."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import jax
import numpy as np
from measuring import logged_losses

import tx
from tx.runtime.repeatability import compiler_options

SAVED, KILLED, END = 20, 30, 40  # Steps.
SETTINGS = {
    "model.dropout": 0.1,
    "optimizer.warmup_steps": 10,
    "train.steps": END,
    "train.log_every": 10,
    "train.checkpoint_every": SAVED,
    "train.average_last": 1,
}


def train_and_die(config: tx.Config, folder: Path) -> None:
    def kill(event: tx.Event) -> None:
        if event.step == KILLED:
            while not (folder / f"killed/checkpoints/{SAVED}/progress.json").exists():
                time.sleep(0.01)  # It is written in the background.
            os.kill(os.getpid(), signal.SIGKILL)

    tx.train(config, folder / "whole")
    tx.train(config, folder / "killed", callbacks=[kill])


def resume_and_compare(config: tx.Config, folder: Path) -> None:
    tx.train(config, folder / "killed")
    runs = folder / "whole", folder / "killed"
    starts = [x["step"] for x in json.loads((runs[1] / "tx-run.json").read_text())["launches"]]
    if starts != [0, SAVED]:
        sys.exit(f"The launches began at steps {starts}, and not at 0 and {SAVED}.")
    weights = (jax.tree.leaves(tx.load(run, checkpoint="last").params) for run in runs)
    whole, resumed = (np.concatenate([np.ravel(x) for x in leaves]) for leaves in weights)
    losses = [{step: x["loss"] for step, x in logged_losses(run).items()} for run in runs]
    is_same = whole.tobytes() == resumed.tobytes() and losses[0] == losses[1]
    print(f"Killed at step {KILLED} of {END}, and resumed from step {SAVED}.")
    if is_same:
        print("The weights and the logged losses have **the very same bits** as without a kill.")
        return
    print(
        f"**The bits differ** from those without a kill: {np.mean(whole != resumed):.1%} of the "
        f"weights, by up to {np.abs(whole - resumed).max():.1e}. The last losses are "
        f"{losses[0][END]:.6f} and {losses[1][END]:.6f}."
    )
    if config.train.repeatable or tx.devices()[0].platform != "gpu":
        sys.exit("The same bits are promised here.")
    if not np.isclose(losses[0][END], losses[1][END], rtol=0.02):
        sys.exit("That is more than rounding explains.")


def check_scatter() -> None:
    """Repeatable kernels sum an embedding's gradient in a way of their own. It must be right."""
    random = np.random.default_rng(0)
    ids = (random.zipf(1.3, (64, 48)) - 1) % 1000
    rows, table = random.standard_normal((*ids.shape, 64), np.float32), np.zeros((1000, 64), "f")
    gradient = jax.jit(jax.grad(lambda table, ids, rows: (table[ids] * rows).sum()))
    options = compiler_options(tx.devices(), repeatable=True)
    found = gradient.lower(table, ids, rows).compile(compiler_options=options)(table, ids, rows)
    np.add.at(expected := np.zeros(table.shape), ids, rows)
    np.testing.assert_allclose(found, expected, atol=1e-3, err_msg="An embedding's gradient")
    print("An embedding's gradient equals NumPy's.")


if __name__ == "__main__":
    half, folder, settings = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
    config = tx.preset("demo").override(settings | SETTINGS)
    if half == "first":
        train_and_die(config, folder)
    else:
        resume_and_compare(config, folder)
        if config.train.repeatable:
            check_scatter()
