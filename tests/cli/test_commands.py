import json
import os
import pty
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

import tx
from tests.runs import start
from tx.cli.commands import COMMANDS
from tx.training import launch

INPUTS = Path(__file__).parents[1] / "data" / "inputs"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_every_flag(name, cli):
    status, out, _ = cli(name, "--help")
    assert status == 0 and f"tx {name} --" in out.partition("examples:")[2]
    assert all(f"--{flag.name}" in out for flag in COMMANDS[name].flags)
    assert name in cli()[1]


@pytest.mark.parametrize(("preset", "millions"), [("base", 63.1), ("big", 214.2)])
def test_config_counts_the_papers_parameters(preset, millions, cli):
    result = json.loads(cli("config", f"--preset={preset}", "--json")[1])
    assert round(result["parameters"] / 1e6, 1) == millions
    assert result["config"]["data"]["vocab_size"] == 37_000


def test_flags_override_the_file_which_overrides_the_preset(cli, tmp_path):
    (path := tmp_path / "run.toml").write_text(
        "\ufeff[model]\r\nheads = 2\r\nd_ff = 7\r\n", "utf-8"
    )
    _, out, _ = cli("config", "--preset=demo", f"--config={path}", "--model.d_ff", "9")
    model = tomllib.loads(out)["model"]
    assert (model["d_model"], model["heads"], model["d_ff"]) == (
        tx.preset("demo").model.d_model,
        2,
        9,
    )
    path.write_text(out, "utf-8")
    assert cli("config", "--preset=big", f"--config={path}")[1] == out


def test_config_reads_a_workdirs_settings(trained, cli):
    stored = json.loads((trained / "config.json").read_text())
    result = json.loads(cli("config", f"--config={trained / 'config.json'}", "--json")[1])
    assert {"format": 2, **result["config"]} == stored


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--preset=tyni", "Did you mean tiny?"),
        ("--model.haeds=2", "Did you mean --model.heads?"),
        ("--learning_rate=1", "Did you mean --optimizer.learning_rate?"),
        ("--lr=1", "has no flag --lr. See tx train --help."),
        ("--preset=demo --model.heads=3", "does not divide"),
        ("--preset=demo --model.dropout=1.5", "--model.dropout"),
        ("--preset=demo --devices=0", "--devices"),
        ("--preset=demo --devices=many", "--devices"),
        ("--preset=demo --devices=99", "--devices=99"),
        ("--preset=demo --process_index=1", "--coordinator"),
        ("--preset=demo --config=none.toml", "none.toml"),
        ("--preset=demo --config=clean.en", "not TOML"),
        ("--preset=demo --model.word_vectors=none.vec", "none.vec"),
        ("--preset=demo --data.max_length=2", "--data.max_length=2"),
        ("--preset=demo --data.test=none.tsv", "none.tsv"),
        ("--preset demo clean.en", "'clean.en' belongs to no flag"),
        ("--data.train=none.en,clean.zh", "none.en"),
        ("--data.train=uneven.en,uneven.zh", "uneven.en has 4 lines, but uneven.zh has 3"),
        ("", "--data.train"),
    ],
)
def test_a_mistake_gets_two_lines_and_no_folder(flags, words, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(INPUTS)
    status, out, messages = cli("train", f"--workdir={tmp_path / 'run'}", *flags.split())
    error = messages[messages.index("tx: ") :]
    assert (status, out) == (1, "") and words in error and len(error.splitlines()) <= 2
    assert not (tmp_path / "run").exists()


def test_an_unknown_command_and_a_missing_workdir_are_named(cli, tmp_path):
    assert "Did you mean train?" in cli("trian")[2]
    assert "needs --workdir" in cli("translate")[2]
    assert "holds no run" in cli("evaluate", f"--workdir={tmp_path}")[2]


@pytest.mark.parametrize(
    "case", json.loads((INPUTS / "cases.json").read_bytes()), ids=lambda c: c["name"]
)
def test_corpus_prints_the_pairs_or_names_the_fault(case, cli, monkeypatch):
    monkeypatch.chdir(INPUTS)
    status, out, messages = cli("corpus", *case["flags"])
    if "pairs" in case:
        assert status == 0 and list(map(json.loads, out.splitlines())) == case["pairs"]
        assert "Read 3 pairs" in messages
    else:
        assert status == 1 and all(word in messages for word in case["error_names"])


def test_translate_keeps_lines_through_a_pipe_in_any_locale(trained, recwarn):
    lines = ["I am a student.", "", "a\u2028b\rc 🙂", "no line end"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    process = start("translate", f"--workdir={trained}", "--devices=1", env=env, **options)
    out, messages = process.communicate("\n".join(lines), timeout=120)
    assert out.split("\n") == [*tx.load(trained, devices=1).translate(lines), ""]
    ours = [w for w in recwarn if w.category is tx.TxWarning]
    assert messages.replace("--decode", "decode") == "".join(
        f"Warning: {w.message}\n" for w in ours
    )


def test_a_line_typed_at_a_terminal_is_answered_at_once(trained):
    ours, theirs = pty.openpty()
    options = {"stdin": theirs, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with start("translate", f"--workdir={trained}", "--devices=1", **options) as process:
        os.write(ours, b"I am a student.\n")
        answer = process.stdout.readline()
        os.write(ours, b"\x04")
    assert answer == tx.load(trained, devices=1).translate("I am a student.") + "\n"


def test_translate_writes_a_file_and_never_spoils_one(trained, cli, tmp_path):
    source, target = shutil.copy(INPUTS / "windows.en", tmp_path), tmp_path / "out"
    flags = "translate", f"--workdir={trained}", "--devices=1", f"--output={target}"
    assert cli(*flags, f"--input={source}")[:2] == (0, "")
    written = target.read_bytes()
    assert written.count(b"\n") == 3
    for bad, words in (target, "overwrite"), (INPUTS / "gbk.tsv", "line 1"), ("none", "none"):
        status, _, messages = cli(*flags, f"--input={bad}")
        assert status == 1 and words in messages and target.read_bytes() == written


def test_translate_does_not_empty_the_file_on_its_standard_input(
    trained, cli, tmp_path, monkeypatch
):
    (path := tmp_path / "keep").write_text("I am a student.\n")
    with path.open() as file:
        monkeypatch.setattr("sys.stdin", file)
        status, _, messages = cli("translate", f"--workdir={trained}", f"--output={path}")
    assert status == 1 and "overwrite" in messages and path.read_text() == "I am a student.\n"


def test_evaluate_prints_what_the_function_returns(trained, cli):
    flags = "evaluate", f"--workdir={trained}", "--devices=1", "--data.test=demo:valid"
    result = json.loads(cli(*flags, "--decode.beam=1", "--json")[1])
    assert result == tx.evaluate(trained, "demo:valid", beam=1, devices=1)
    assert list(result) == [
        *("bleu", "chrf", "loss", "sentences", "signature", "split"),
        *("chose_checkpoint", "seen_in_training"),
    ]
    assert f"bleu       {result['bleu']:.2f}\n" in cli(*flags, "--decode.beam=1")[1]


def test_a_run_is_named_after_its_corpus_unless_a_workdir_is_given(cli, monkeypatch):
    folders = []
    monkeypatch.setattr(launch, "train_to_end", lambda _, folder, __: folders.append(folder.name))
    flags = "--data.train=../tatoeba/cmn.txt", "--data.source=zh", "--data.target=en"
    assert cli("train", *flags)[0] == cli("train", *flags, "--workdir=mine")[0] == 0
    assert folders == ["runs/cmn-zh-en", "mine"]


@pytest.mark.parametrize("rest", [(), ("--train.seed=1",), ("true",)])
def test_a_setting_that_is_true_or_false_may_stand_bare(rest, cli):
    assert "log_layers = true" in cli("config", "--train.log_layers", *rest)[1]
    assert "log_layers = false" in cli("config", "--train.log_layers", "false")[1]
