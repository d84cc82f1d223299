"""How long short commands take, against importing JAX and Flax."""

import tempfile
from pathlib import Path

from absl import app, flags
from measuring import machine, run_python, spread

WORKDIR = flags.DEFINE_string(
    "workdir", "runs/demo", "The demo's run, which is trained if need be."
)
ROUNDS = flags.DEFINE_integer("rounds", 5, "Turns for each command.")


def main(_: list[str]) -> None:
    run = f"--workdir={WORKDIR.value}"
    with tempfile.TemporaryDirectory() as scratch:
        (line := Path(scratch, "line")).write_text("I am a student.\n")
        commands = {
            "import jax, flax.linen": ["-c", "import jax, flax.linen"],
            "tx --help": ["-m", "tx", "--help"],
            "tx translate, one line": ["-m", "tx", "translate", run, f"--input={line}"],
        }
        run_python("-m", "tx", "train", run, "--preset=demo")
        _, *rounds = (  # The first one fills the caches.
            [run_python(*command).seconds for command in commands.values()]
            for _ in range(1 + ROUNDS.value)
        )
    print(f"Start-up; {machine()}\n\n| | seconds | times the import's |\n| --- | --- | --- |")
    for i, name in enumerate(commands):
        seconds, ratios = [turn[i] for turn in rounds], [turn[i] / turn[0] for turn in rounds]
        print(f"| `{name}` | {spread(seconds, '.2f')} | {spread(ratios, '.2f') if i else ''} |")
    print()


if __name__ == "__main__":
    app.run(main)
