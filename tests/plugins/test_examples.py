"""Each example in experiments/plugins does what it says, with public names only."""

import ast
import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import tx
from tests.runs import logged, small, start, train_flags

EXAMPLES = Path(__file__).parents[2] / "experiments" / "plugins"
CHECKED = ["mixture_of_experts", *["lion_optimizer"] * ("TX_EVERY_VARIANT" in os.environ)]
pytestmark = pytest.mark.usefixtures("registry")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_it_is_short_and_uses_only_public_names(path):
    nodes = list(ast.walk(ast.parse(text := path.read_text("utf-8"))))
    assert len(text.splitlines()) <= 40
    assert not any(
        (n.module or "").startswith("tx") for n in nodes if isinstance(n, ast.ImportFrom)
    )
    used = {n.attr for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "tx"}
    assert used and used <= set(tx.__all__)


def test_lion_trains_and_the_workdir_says_so(tmp_path, cli):
    plugin = f"--plugin={EXAMPLES / 'lion_optimizer.py'}"
    changes = {"optimizer.name": "lion", "optimizer.learning_rate": 0.01, "custom.momentum": 0.9}
    assert cli(*train_flags(tmp_path, changes), plugin)[0] == 0
    stored = json.loads((tmp_path / "config.json").read_text())
    assert (stored["optimizer"]["name"], stored["custom"]) == ("lion", {"momentum": 0.9})
    assert logged(tmp_path)[-2]["loss"] < logged(tmp_path)[0]["loss"] - 2


@pytest.mark.slow
def test_the_experts_log_their_balance_and_do_not_export(tmp_path):
    tx.load_plugin(EXAMPLES / "mixture_of_experts.py")
    config = small({"model.feed_forward": "experts", "optimizer.name": "muon"})
    tx.train(config, tmp_path / "run", devices=1)
    first, *_, last = (line for line in logged(tmp_path / "run") if "loss" in line)
    assert last["loss"] < first["loss"] - 2 and 0.25 < last["confidence"] < 1
    assert (
        0.01 <= last["balance"] < 0.02
    )  # It is 0.01 when all are even, and 0.04 if one takes all.
    with pytest.raises(tx.UserError, match="cannot hold .*model.feed_forward=experts"):
        tx.export(tmp_path / "run", "marian", tmp_path / "out")


def test_the_metric_counts_exact_translations(trained, tmp_path):
    tx.load_plugin(EXAMPLES / "exact_match.py")
    own = tx.load(trained, devices=1).translate("I am a student.")
    (test := tmp_path / "test.tsv").write_text(
        f"I am a student.\t{own}\nHe is here.\t伞伞伞\n", "utf-8"
    )
    assert tx.evaluate(trained, test, metrics=["exact"], devices=1)["exact"] == 50


@pytest.mark.slow
def test_a_student_learns_its_teachers_distribution(trained, tmp_path):
    tx.load_plugin(EXAMPLES / "distillation.py")
    path = shutil.copytree(trained, tmp_path / "teacher")
    changes = {"train.objective": "distil", "custom": {"teacher": path, "trust": 1.0}}
    config = small(changes | {"model.dropout": 0, "train.log_every": 1, "train.seed": 3})
    tx.train(config, tmp_path / "student", devices=1)
    data, teacher = tx.prepare(config), tx.load(trained, devices=1)
    model, batch = tx.build_model(data.config), data.batch(0)

    @jax.jit
    def expected():
        own = tx.forward(model, tx.init_params(model, jax.random.key(3)), batch).logits
        taught = jax.nn.softmax(tx.forward(teacher.model, teacher.params, batch).logits)
        return optax.softmax_cross_entropy(own, taught).mean(where=batch.target.segments > 0)

    log = logged(tmp_path / "student")
    assert log[0]["loss"] == pytest.approx(float(expected()), rel=1e-4)
    assert log[-1]["valid_loss"] < np.log(600) - 2  # It has never seen a label.
    shutil.rmtree(path)
    silent = jax.tree.map(np.zeros_like, teacher.params)  # Another teacher, in the same place.
    tx.Translator(teacher.config, teacher.vocabulary, silent).save(path)
    tx.train(config.override({"train.steps": 1}), tmp_path / "second", devices=1)
    assert logged(tmp_path / "second")[0]["loss"] != log[0]["loss"]
    with pytest.raises(tx.UserError, match="another vocabulary"):
        tx.train(config.override({"data.vocab_size": 500}), tmp_path / "other", devices=1)


@pytest.mark.slow
def test_the_tracker_gets_every_line(tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    for name in "DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR":
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    flags = train_flags(tmp_path / "run", {"train.steps": 8, "train.callbacks": "wandb"})
    process = start(*flags, f"--plugin={EXAMPLES / 'wandb_callback.py'}", "--custom.project=mine")
    messages = process.communicate()[1]
    assert process.returncode == 0, messages
    (record,) = (path.read_bytes() for path in tmp_path.glob("wandb/offline-run-*/*.wandb"))
    figures = [line.get("loss") or line["valid_loss"] for line in logged(tmp_path / "run")]
    assert len(figures) == 3 and all(f"{x:.9f}"[:-2].encode() in record for x in figures)
    assert b"mine" in record and b"d_model" in record


@pytest.mark.slow
def test_the_loop_of_ones_own_learns_and_leaves_an_ordinary_workdir(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_loop.py", str(tmp_path / "mine")])
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    assert capsys.readouterr().out.splitlines()[-1] == "我是学生。"
    assert tx.evaluate(tmp_path / "mine", devices=1)["bleu"] > 70


@pytest.mark.slow
@pytest.mark.parametrize("name", CHECKED)
def test_it_passes_the_contract(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert "ok " in capsys.readouterr().err
