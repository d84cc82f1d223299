import json
import shlex
import sys
from pathlib import Path

import pytest

import tx
from tests.runs import logged, small, start, train_flags

EXAMPLE = Path(__file__).parents[1] / "experiments" / "plugins" / "top_k_attention.py"
TOP_K = {"model.attention": "top_k", "train.steps": 4}

pytestmark = pytest.mark.usefixtures("registry")


@pytest.mark.slow
def test_the_example_sweeps_in_workers_and_its_runs_ask_for_it(tmp_path, cli):
    _, *flags = train_flags(tmp_path / "sweep", TOP_K)
    status, table, _ = cli("sweep", *flags, "--vary=custom.kept_keys=1,4", f"--plugin={EXAMPLE}")
    assert status == 0 and f"--plugin={EXAMPLE}" in shlex.split(table.splitlines()[-1])
    runs = sorted((tmp_path / "sweep" / "trials").iterdir())
    stored = [json.loads((run / "config.json").read_text())["custom"] for run in runs]
    assert stored == [{"kept_keys": 1}, {"kept_keys": 4}] and logged(runs[0]) != logged(runs[1])
    assert tx.load(runs[0], devices=1).config.custom.kept_keys == 1
    assert "custom.kept_keys" in cli("compare", tmp_path / "sweep", "--devices=1")[1]
    for command, folder in ("translate", runs[0]), ("report", tmp_path / "sweep"):
        process = start(command, f"--workdir={folder}", stdin=-3)
        message = process.communicate()[1]
        assert process.returncode == 1 and len(message.splitlines()) == 1
        assert "plug-in that adds --model.attention=top_k: load its file with --plugin" in message


def test_a_setting_of_a_plug_in_that_was_not_chosen_gets_a_warning(tmp_path):
    tx.load_plugin(EXAMPLE)
    with (
        pytest.warns(tx.TxWarning, match="kept_keys has no effect without model.attention=top_k"),
        pytest.raises(tx.UserError, match="missing.tsv"),  # It stops before any long work.
    ):
        tx.train(small({"custom.kept_keys": 2, "data.train": "missing.tsv"}), tmp_path, devices=1)


def test_flags_and_help_come_with_the_plug_in(cli):
    assert "--plugin" in cli("config", "--custom.kept_keys=2")[2]
    assert "--plugin" in cli("config", "--model.attention=top_k")[2]
    text = cli("train", "--help", "--plugin", EXAMPLE)[1]
    assert "--custom.kept_keys=N" in text and "full|local|linear|top_k" in text
    assert "[custom]\nkept_keys = 2" in cli("config", "--custom.kept_keys=2")[1]
    assert "whole number" in cli("config", "--custom.kept_keys=2.5")[2]
    assert "custom" not in tx.preset("tiny").to_dict()


def test_a_file_that_is_no_plug_in_is_named(tmp_path, cli):
    (tmp_path / "empty.py").touch()
    assert "registers nothing" in cli("config", f"--plugin={tmp_path / 'empty.py'}")[2]
    assert "is not a Python file" in cli("config", f"--plugin={tmp_path / 'absent.py'}")[2]


def test_a_plug_in_imports_a_file_beside_it(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    (tmp_path / "my_losses.py").write_text("def loss(logits, labels, smoothing, gain=7): ...")
    (tmp_path / "idea.py").write_text(
        "import my_losses, tx\ntx.register('loss', 'mine', my_losses.loss)"
    )
    status, output, _ = cli("config", f"--plugin={tmp_path / 'idea.py'}", "--train.loss=mine")
    assert status == 0 and "gain = 7" in output


def test_a_loss_of_ones_own_trains_and_keeps_its_first_default(trained, tmp_path):
    def weighted(logits, labels, smoothing=0.0, weight: float = 2):
        return weight * tx.nn.cross_entropy(logits, labels, smoothing)

    tx.register("loss", "weighted", weighted)
    settings = {"train.loss": "weighted", "train.steps": 4}
    tx.train(small(settings), tmp_path, devices=1)
    assert logged(tmp_path)[0]["loss"] == pytest.approx(2 * logged(trained)[0]["loss"], rel=1e-3)
    tx.register(
        "loss",
        "weighted",
        lambda logits, labels, smoothing, weight=5.0: weighted(logits, labels, smoothing, weight),
    )
    assert (
        tx.train(small(settings | {"train.steps": 8}), tmp_path, devices=1).config.custom.weight
        == 2
    )
    with pytest.raises(tx.UserError, match="Workers cannot see weighted"):
        tx.sweep(small(settings), tmp_path / "sweep", {"custom.weight": [1, 2]}, workers=2)


class Careless(tx.FullAttention):
    unused: int = 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("sampler", "mine", Careless), "the kinds arch, layer, attention"),
        (("attention", "My Own", Careless), "small letters"),
        (("attention", "local", Careless), "built in"),
        (
            ("norm", "second", Careless),
            "custom.unused is a setting of the attention careless already",
        ),
        (("loss", "mine", 3), "a class or a function"),
        (("loss", "mine", lambda logits, labels, smoothing, Size=2: 0), "custom.Size must"),
        (
            ("loss", "mine", lambda logits, labels, smoothing, size: 0),
            "no value for the parameter size",
        ),
        (("loss", "mine", lambda logits, labels, gamma=2.0: 0), "labels, smoothing"),
        (("loss", "mine", lambda logits, labels: 0), "labels, smoothing"),
    ],
)
def test_a_wrong_registration_is_named(arguments, words):
    tx.register("attention", "careless", Careless)
    with pytest.raises(tx.UserError, match=words):
        tx.register(*arguments)
