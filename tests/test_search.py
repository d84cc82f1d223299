"""The recipe search's arms, screens and ideas."""

import json
import runpy
import tomllib
from pathlib import Path

import pytest

import tx
from tests.runs import start

FOLDER = Path(__file__).parents[1] / "experiments" / "search"
EVERY_IDEA = """
[all]
preset = "demo"
data.max_pairs = 200
model = { layer = "changed", encoder_layers = 1, decoder_layers = 1, d_model = 16, d_ff = 16 }
optimizer = { name = "open_muon", schedule = "hold", warmup_steps = 2 }
train = { steps = 6, objective = "sampled_subwords" }
decode = { beam = 1, extra_length = 2 }
custom.change = "gate"
vary.custom.source_splits = "0,0.9"
"""


@pytest.mark.parametrize("file", ["arms.toml", "screens.toml"])
def test_all_settings_exist(file, registry):
    for idea in FOLDER.glob("ideas/*.py"):
        runpy.run_path(idea)
    entries = tomllib.loads((FOLDER / file).read_text())

    def config(name):
        own = dict(entries[name])
        below = config(own.pop("on")) if "on" in own else tx.preset(own.pop("preset", "multi30k"))
        return below.override(
            {k: x for k, x in own.items() if k not in ("vary", "trials", "seeds")}
        )

    configs = list(map(config, entries))
    assert all(configs.count(each) == 1 for each in configs)


@pytest.mark.slow
def test_a_screen_trains_with_the_ideas_and_records_each_trial(tmp_path):
    (screens := tmp_path / "screens.toml").write_text(EVERY_IDEA)
    flags = f"--screens={screens}", f"--workdir={tmp_path}"
    process = start(*flags, "all", program=[FOLDER / "screen.py"])
    messages = process.communicate()[1]
    assert process.returncode == 0, messages
    whole, split = map(json.loads, (tmp_path / "screens.jsonl").read_text().splitlines())
    assert whole["state"] == split["state"] == "complete"
    assert whole["valid_loss"] != split["valid_loss"]
