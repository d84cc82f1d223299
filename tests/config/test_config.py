import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tx
from tx.config import Config
from tx.config.presets import PRESETS
from tx.config.request import as_request


def test_base_is_the_defaults():
    assert tx.preset("base") == Config()


def test_values_come_as_text_numbers_paths_or_sections():
    changes = {"train.steps": "1e3", "data": {"train": Path("a.tsv")}, "model.heads": np.int64(2)}
    config = tx.preset("tiny").override(changes | {"optimizer.name": "AdamW"})
    assert (config.train.steps, config.data.train, config.model.heads) == (1000, ("a.tsv",), 2)
    assert config.optimizer.name == "adamw" and type(config.model.heads) is int


@pytest.mark.parametrize("name", PRESETS)
def test_settings_survive_being_stored(name):
    assert tx.preset("big").override(tx.preset(name).to_dict()) == tx.preset(name)


def test_steps_and_epochs_clear_each_other():
    by_epochs = tx.preset("base").override({"train.epochs": 2})
    assert by_epochs.train.steps is None
    assert by_epochs.override({"train.steps": 5}).train.epochs is None


def test_another_objective_clears_a_presets_r_drop_but_not_the_users():
    likelihood = {"train.objective": "likelihood"}
    for start in tx.preset("multi30k"), tx.Request.from_preset("multi30k"):
        assert as_request(start.override(likelihood)).config.train.consistency == 0
        kept = start.override({"train.objective": "r_drop"})
        assert as_request(kept).config.train.consistency == 1.5
        with pytest.raises(tx.UserError, match="Drop one"):
            start.override({"train.consistency": 2}).override(likelihood)


def test_a_corpus_clears_a_presets_held_out_pairs_but_not_the_users():
    data = (
        tx.preset("demo").override({"data.valid": "v.tsv"}).override({"data.train": "t.tsv"}).data
    )
    assert (data.valid, data.test) == ("v.tsv", None)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.heads": 3}, "model.heads=3 does not divide model.d_model=128"),
        ({"model.dropout": 1.5}, "model.dropout must be below 1, not 1.5"),
        ({"model.dropout": "nan"}, "must be a number"),
        ({"model.heads": 2.5}, "whole number"),
        ({"model.heads": True}, "whole number"),
        ({"model.heads": None}, "whole number"),
        ({"model.heads": 0}, "at least 1"),
        ({"train.seed": 2**31}, "below"),
        ({"model.head": 2}, "Did you mean model.heads?"),
        ({"optimizer.name": "sgd"}, "one of adam, adamw, muon"),
        ({"train.freeze": ["encoder", "head"]}, "one of embedding, encoder, decoder"),
        ({"train.steps": 1, "train.epochs": 1}, "exactly one"),
        ({"data.encoding": "base64"}, "not an encoding"),
        ({"data.source": 3}, "must be text"),
    ],
)
def test_a_mistake_is_named(changes, words):
    with pytest.raises(tx.UserError, match=words):
        tx.preset("tiny").override(changes)


def test_settings_and_flags_import_no_jax_and_define_no_global_flags():
    program = """
import sys, tx
from absl import flags
from tx.cli import commands, flags as ours, settings
before = set(flags.FLAGS)
settings.resolve(ours.parse(commands.COMMANDS["train"], ["--workdir=x", "--model.heads=2"]))
assert "jax" not in sys.modules and set(flags.FLAGS) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_every_public_name_loads():
    assert [name for name in tx.__all__ if getattr(tx, name)] == dir(tx)


def test_the_settings_page_is_up_to_date():
    docs = Path(__file__).parents[2] / "docs"
    page = runpy.run_path(str(docs / "settings_page.py"))["page"]()
    assert (docs / "settings.md").read_text("utf-8") == page + "\n", "Run make docs."
