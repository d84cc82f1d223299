"""Tries the ideas in ideas/ on Multi30k, with a sweep for each screen of screens.toml. It resumes.

    python experiments/search/screen.py quick optimizer

It is meant for an accelerator, where a screen's trials train together. Each trial's scores on
validation join the workdir's screens.jsonl. The one beside this file has those in the docs.
"""

import csv
import json
import tomllib
from pathlib import Path
from typing import Any

from absl import app, flags

import tx

HERE = Path(__file__).parent
WORKDIR = flags.DEFINE_string("workdir", "runs/screens", "A folder for the sweeps.")
SCREENS = flags.DEFINE_string("screens", str(HERE / "screens.toml"), "The screens' settings.")
SECTIONS = "data", "model", "optimizer", "train", "decode", "custom"


def shared_config(screens: dict[str, Any], name: str) -> tx.Config:
    """A screen has the settings of the one that it is `on`, and then its own."""
    own = screens[name]
    preset = tx.preset(own.get("preset", "multi30k"))
    below = shared_config(screens, own["on"]) if "on" in own else preset
    return below.override({section: own[section] for section in SECTIONS if section in own})


def main(argv: list[str]) -> None:
    screens = tomllib.loads(Path(SCREENS.value).read_text())
    if unknown := [name for name in argv[1:] if name not in screens]:
        raise app.UsageError(f"There is no screen {unknown[0]}. Choose from {', '.join(screens)}.")
    for idea in sorted(HERE.glob("ideas/*.py")):
        tx.load_plugin(idea)
    for name in argv[1:]:
        own, folder = screens[name], Path(WORKDIR.value, name)
        options = {key: own[key] for key in ("vary", "trials", "seeds") if key in own}
        print(tx.sweep(shared_config(screens, name), folder, sampler="random", **options))
    with Path(WORKDIR.value, "screens.jsonl").open("w") as record:
        for results in sorted(Path(WORKDIR.value).glob("*/results.csv")):
            for row in csv.DictReader(results.read_text("utf-8-sig").splitlines()):
                print(json.dumps({"screen": results.parent.name} | row), file=record)


if __name__ == "__main__":
    app.run(main)
