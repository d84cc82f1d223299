"""Eight short trials as one sweep and as eight `tx train` commands, each with an empty cache."""

import itertools
import os
import tempfile
from pathlib import Path

from absl import app, flags
from measuring import machine, run_python

STEPS = flags.DEFINE_integer("steps", 50, "Steps of the demo in a trial.")

RATES, SEEDS = (0.003, 0.01), 4


def seconds(command: str, *settings: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TX_CACHE"] = str(Path(scratch, "cache"))
        common = (
            f"--workdir={Path(scratch, 'run')}",
            "--preset=demo",
            f"--train.steps={STEPS.value}",
        )
        return run_python("-m", "tx", command, *common, *settings).seconds


def main(_: list[str]) -> None:
    rate = "optimizer.learning_rate"
    points = itertools.product(RATES, range(SEEDS))
    separate = sum(seconds("train", f"--{rate}={x}", f"--train.seed={seed}") for x, seed in points)
    swept = seconds("sweep", f"--vary={rate}={list(RATES)}", f"--seeds={SEEDS}")
    print(
        f"Eight trials of {STEPS.value} steps take {swept:.0f} s as a sweep and {separate:.0f} s "
        f"as commands: {swept / separate:.2f} of the time; {machine()}\n"
    )


if __name__ == "__main__":
    app.run(main)
