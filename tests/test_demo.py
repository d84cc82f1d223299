import os
import re
import subprocess
import sys
from pathlib import Path

from tests.runs import start


def test_the_demo_translates_unseen_sentences(tmp_path):
    """As a user runs it: with none of the tests' settings for JAX."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("XLA", "JAX"))}
    training = start("train", f"--workdir={tmp_path}", "--preset=demo", env=env)
    _, messages = training.communicate(timeout=300)
    assert training.returncode == 0, messages
    script = Path(__file__).parents[1] / "experiments" / "show_demo.py"
    out = subprocess.check_output([sys.executable, script, tmp_path], env=env, encoding="utf-8")
    assert "I am a student. → 我是学生。" in out
    assert float(re.search(r"BLEU ([\d.]+) on 200 unseen", out)[1]) >= 95
