"""The quick mode of each study, and of each experiment of docs/low_resource.md."""

import ast
import json
import re
from pathlib import Path

import pytest

import tx
from tests.runs import SMALL, files, start
from tx.storage.workdir import Workdir

FOLDER = Path(__file__).parents[1] / "experiments" / "studies"
STUDIES = sorted(path for path in FOLDER.glob("*.py") if "app.run" in path.read_text())
LOW_RESOURCE = sorted(FOLDER.with_name("low_resource").glob("*.py"))


def run(study, workdir, *flags):
    process = start("--quick", f"--workdir={workdir}", *flags, program=[study])
    messages = process.communicate()[1]
    assert process.returncode == 0, messages


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.stem)
def test_it_makes_a_figure_and_a_table(study, tmp_path):
    run(study, tmp_path)
    (folder,) = tmp_path.iterdir()
    assert (folder / "figure.png").read_bytes().startswith(b"\x89PNG")
    table = (folder / "table.md").read_text("utf-8")
    rows = [line for line in table.splitlines() if line.startswith("|")]
    assert len(rows) > 2 and not re.search(r"\bnan\b", table)
    if study.stem == "heads":
        (trials,) = folder.glob("*/trials")
        before = files(trials)
        run(study, tmp_path)
        assert files(trials) == before and (folder / "table.md").read_text("utf-8") == table


@pytest.mark.slow
@pytest.mark.parametrize(
    "script", [path for path in LOW_RESOURCE if path.stem != "common"], ids=lambda path: path.stem
)
def test_it_compares_two_systems(script, tmp_path, shared_data):
    run(script, tmp_path, f"--data={shared_data}")
    (folder,) = tmp_path.iterdir()
    assert "the test set's noise" in (folder / "results.txt").read_text("utf-8")
    assert (
        len(re.findall(r"& (\\textbf\{)?\d+\.\d\d", (folder / "table.tex").read_text("utf-8"))) == 4
    )


@pytest.mark.parametrize(
    "path", [*sorted(FOLDER.glob("*.py")), *LOW_RESOURCE], ids=lambda path: path.stem
)
def test_it_uses_only_the_public_api(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "tx":
            assert node.attr in tx.__all__
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not re.search(r"from tx\b|\btx\.", ast.unparse(node))


@pytest.mark.slow
def test_the_search_trains_an_arm_on_its_parents_settings_once(tmp_path, capfd):
    lines = (f"{name} = {json.dumps(x)}" for name, x in SMALL.items() if x is not None)
    arms, workdir = tmp_path / "arms.toml", tmp_path / "runs"
    arms.write_text(
        '[toy]\ndata.train = "demo:train"\ndata.target = "zh"\n'
        + "\n".join(lines)
        + '\n[short]\non = "toy"\ntrain.steps = 8'
    )
    flags = f"--arms={arms}", f"--workdir={workdir}", "short:1", "short:1"
    process = start(*flags, program=[FOLDER.with_name("search") / "search.py"])
    messages = process.communicate()[1]
    assert process.returncode == 0, messages
    assert capfd.readouterr().out.count("| short | 1 |") == 1
    config = Workdir(workdir / "short-1").read_config()
    assert (config.model.d_model, config.train.steps, config.train.seed) == (16, 8, 1)
