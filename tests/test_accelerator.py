"""The driver of `make accelerator`, with made-up parts. `make accelerator-quick` has the real."""

import argparse
import importlib.util
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

FOLDER = Path(__file__).parents[1] / "experiments" / "accelerator"
PARTS = """
import json, pathlib, subprocess, sys, time
name, scratch, form = sys.argv[1], pathlib.Path(sys.argv[2]), sys.argv[3]
print(name, "ran in", form)
if name == "device":
    (scratch / "device.json").write_text(json.dumps({"name": "1 × Card", "platform": PLATFORM}))
elif name == "demo":
    raise ValueError("the cause")
elif name == "training":
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    (scratch / "child").write_text(str(child.pid))
    child.wait()
elif name == "resume":
    print("so far:", (scratch / "report.md").read_text().count("| FAILED"))
"""


@pytest.fixture
def check():
    spec = importlib.util.spec_from_file_location("check", FOLDER / "check.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def run(check, folder, platform, parts=None):
    (folder / "parts.py").write_text(f"PLATFORM = {platform!r}\n{PARTS}", "utf-8")
    check.HERE, report = folder, folder / "report.md"
    outcomes = check.check(
        argparse.Namespace(parts=parts, form=None, minutes=8, report=report), folder
    )
    return {name: each.verdict for name, each in outcomes.items()}, report.read_text("utf-8")


def test_it_goes_on_past_a_failure_and_a_hang(check, tmp_path):
    limits = iter([60, 60, 3, 60])
    check.time_limit = lambda *_: next(limits)
    verdicts, report = run(check, tmp_path, "gpu", ["demo", "training", "resume"])
    assert list(verdicts.values()) == ["ok", "FAILED with status 1", "FAILED: out of time", "ok"]
    for words in "# tx on 1 × Card", "ValueError: the cause", "training ran in full", "so far: 2":
        assert words in report
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_a_cpu_is_a_failure_and_gets_the_quick_form(check, tmp_path):
    del check.PARTS["training"], check.PARTS["demo"]
    verdicts, report = run(check, tmp_path, "cpu")
    assert verdicts["device"] == "FAILED: only a CPU" and "JAX SEES NO GPU OR TPU" in report
    assert "resume ran in quick" in report and verdicts["repeatable_cost"] == "only for a GPU"


def test_parts_that_all_hang_end_in_time_and_each_has_its_turn(check):
    shares = [part.share for part in check.PARTS.values()]
    left = sum(shares)
    for i, share in enumerate(shares):
        left -= (limit := check.time_limit(share, sum(shares[i + 1 :]), left))
        assert limit >= share / 2
    assert left >= 0


def test_without_jax_it_fails_and_says_why(tmp_path):
    report = tmp_path / "report.md"
    (tmp_path / "jax.py").write_text("raise ImportError('no libcuda')")
    command = [sys.executable, FOLDER / "check.py", "--parts=device", f"--report={report}"]
    done = subprocess.run(command, env={"PYTHONPATH": tmp_path}, capture_output=True)
    assert done.returncode == 1 and b"FAILED: device" in done.stderr
    assert "ImportError: no libcuda" in report.read_text("utf-8")
