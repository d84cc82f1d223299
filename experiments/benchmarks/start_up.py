"""How long tx takes to get going, from the launch of its process, against importing JAX and Flax.

The first step is that of the default preset on Multi30k, and ends when its loss is in the log.
Cold, the cache holds only the corpus's files. Warm, it holds what the cold launch has left there,
and the workdir is new.
"""

import os
import signal
import tempfile
from pathlib import Path
from unittest import mock

from absl import app, flags
from measuring import copy_multi30k, logged_losses, machine, run_python, spread

WORKDIR = flags.DEFINE_string(
    "workdir", "runs/demo", "The demo's run, which is trained if need be."
)
ROUNDS = flags.DEFINE_integer("rounds", 5, "Turns for each command.")
ONLY = flags.DEFINE_enum("only", None, ["commands", "first_step"], "Leave out the other rows.")

IMPORT = "-c", "import jax, flax.linen"
CORPUS = "--data.train=multi30k-tok", "--data.source=en", "--data.target=de"


def short_commands(scratch: Path) -> dict[str, float]:
    (line := scratch / "line").write_text("I am a student.\n")
    translate = "translate", f"--workdir={WORKDIR.value}", f"--input={line}"
    return {
        "`tx --help`": run_python("-m", "tx", "--help").seconds,
        "`tx translate`, one line": run_python("-m", "tx", *translate).seconds,
    }


def first_step(workdir: Path) -> float:
    command = "-m", "tx", "train", f"--workdir={workdir}", *CORPUS, "--train.log_every=1"
    # Not a kill, so that whatever it is writing to the cache is finished.
    return run_python(*command, until=lambda: logged_losses(workdir), end=signal.SIGTERM).seconds


def first_steps(scratch: Path) -> dict[str, float]:
    copy_multi30k(cache := scratch / "cache")
    with mock.patch.dict(os.environ, TX_CACHE=str(cache)):
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        return {f"the first step, {name}": first_step(scratch / name) for name in ("cold", "warm")}


def turn() -> dict[str, float]:
    seconds = {f"`{IMPORT[1]}`": run_python(*IMPORT).seconds}
    with tempfile.TemporaryDirectory() as scratch:
        if ONLY.value != "first_step":
            seconds |= short_commands(Path(scratch))
        if ONLY.value != "commands":
            seconds |= first_steps(Path(scratch))
    return seconds


def fill_caches() -> None:
    run_python(*IMPORT)
    if ONLY.value != "commands":
        for split in "train", "valid", "test":
            run_python("-m", "tx", "corpus", f"--data.train=multi30k-tok:{split}")
    if ONLY.value != "first_step":
        run_python("-m", "tx", "train", f"--workdir={WORKDIR.value}", "--preset=demo")
        with tempfile.TemporaryDirectory() as scratch:
            short_commands(Path(scratch))


def main(_: list[str]) -> None:
    fill_caches()
    turns = [turn() for _ in range(ROUNDS.value)]
    print(f"Start-up; {machine()}\n\n| | seconds | times the import's |\n| --- | --- | --- |")
    baseline = next(iter(turns[0]))
    for name in turns[0]:
        ratios = spread([each[name] / each[baseline] for each in turns], ".2f")
        seconds = spread([each[name] for each in turns], ".2f")
        print(f"| {name} | {seconds} | {'' if name == baseline else ratios} |")
    print()


if __name__ == "__main__":
    app.run(main)
