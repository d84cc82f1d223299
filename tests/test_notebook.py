"""Runs experiments/colab.ipynb itself, shortened by its parameters, on 8 CPU devices."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tx
from tests.runs import SMALL

NOTEBOOK = Path(__file__).parents[1] / "experiments" / "colab.ipynb"
SETTINGS = SMALL | {"train.steps": 6, "optimizer.name": "adam", "decode.beam": 1}


def test_every_cell_runs_on_a_users_corpus(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    words = {"one": "一", "two": "二", "six": "六", "ten": "十", "cat": "猫", "dog": "狗"}
    lines = (
        f"{a} {b} {c}\t{words[a]}{words[b]}{words[c]}\n"
        for a in words
        for b in words
        for c in words
    )
    (tmp_path / "pairs.tsv").write_text("".join(lines), encoding="utf-8")
    parameters = {
        "REPOSITORY": os.environ.get("TX_TEST_REPOSITORY", ""),
        "CORPUS": "pairs.tsv",
        "TARGET": "zh",
        "SENTENCE": "one cat",
        "CHECK": True,
        "CHECK_FLAGS": ["--form=quick", "--parts=device"],
        "SETTINGS": SETTINGS | {"data.max_pairs": None},
        "SWEEP_SETTINGS": {"train.steps": 3},
        "VARY": {"optimizer.learning_rate": [0.01, 0.02]},
        "VECTORISE": 4,
    }
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert all(f"\n{name} = " in notebook.cells[0].source for name in parameters)
    notebook.cells[0].source += "".join(f"\n{name} = {x!r}" for name, x in parameters.items())
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "8")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    nbclient.execute(notebook, cwd=tmp_path, timeout=600)

    shown = str([cell.get("outputs") for cell in notebook.cells])
    for expected in "CpuDevice(id=7)", "on 8 × cpu", "<iframe", "Train the winner", "seeds' noise":
        assert expected in shown.replace("\\'", "'")
    assert "4 trials train together" in shown
    assert "| `device` | ok |" in shown
    assert len(list(tmp_path.glob("runs/first/*/report.html"))) == 2
    assert len(list(tmp_path.glob("runs/first/sweep/trials/*"))) == 4


def test_its_cells_take_nllb_to_a_new_language(tmp_path, monkeypatch):
    from tests.interop.published import save_many_to_many

    monkeypatch.chdir(tmp_path)
    save_many_to_many(tmp_path / "nllb", "nllb")
    (tmp_path / "a.tsv").write_text(
        "".join(f"I am {i}.\tye' dör {i}\n" for i in range(60)), "utf-8"
    )
    cells = {x["id"]: "".join(x["source"]) for x in json.loads(NOTEBOOK.read_bytes())["cells"]}
    exec(cells["cell-0"], names := {"tx": tx, "Path": Path, "sys": sys})
    names |= {"PRETRAINED": "nllb", "CORPUS": "a.tsv", "TARGET": "Bribri", "PRESET": "tiny"}
    names["SETTINGS"] = {"train.steps": 2, "decode.beam": 1, "decode.max_length": 16}
    exec("\n".join(cells[name] for name in ("cell-5", "pretrained", "cell-7", "cell-8")), names)
    vocabulary = names["translator"].vocabulary
    assert vocabulary.languages == ["eng_Latn", "bzd_Latn"] and "ö" in vocabulary.pieces


@pytest.mark.parametrize(
    ("current", "wheel", "is_installed", "expected"),
    [
        ("my tx/experiments", None, False, "my tx"),
        (".", None, False, "my tx"),
        (".", "tx-1-py3-none-any.whl", False, "tx-1-py3-none-any.whl"),
        ("my tx/experiments", None, True, None),
    ],
)
def test_the_first_cell_needs_no_editing_in_a_clone_or_beside_a_wheel(
    current, wheel, is_installed, expected, tmp_path, monkeypatch
):
    for folder in "tx/training", "experiments":
        (tmp_path / "my tx" / folder).mkdir(parents=True)
    for file in filter(None, ["my tx/pyproject.toml", wheel]):
        (tmp_path / file).touch()
    installed = []

    def pip(command, **_):
        installed.append(command[-1].partition(" @ ")[2])
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.chdir(tmp_path / current)
    monkeypatch.setattr(subprocess, "run", pip)
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [name] * is_installed)
    cells = json.loads(NOTEBOOK.read_text("utf-8"))["cells"]
    exec("\n".join("".join(cells[i]["source"]) for i in (0, 2)), {})
    assert installed == ([(tmp_path / expected).as_uri()] if expected else [])
