"""The demo as a user runs it: with none of the tests' settings for JAX."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.runs import start

ENV = {name: value for name, value in os.environ.items() if not name.startswith(("XLA", "JAX"))}
VARIANTS = [
    "arch=lstm",
    "attention=local window=3",
    "attention=linear",
    *(f"positions={name}" for name in ("alibi", "relative", "rotary", "learned")),
    "kv_heads=1",
    "kv_heads=2",
    "norm=rms",
    *(f"activation={name}" for name in ("gelu", "swish", "reglu", "geglu", "swiglu")),
]


def output(*arguments, **options):
    process = start(*arguments, env=ENV, stdout=subprocess.PIPE, encoding="utf-8", **options)
    out, messages = process.communicate(timeout=300)
    assert process.returncode == 0, messages
    return out


@pytest.mark.slow
def test_the_demo_translates_unseen_sentences(tmp_path):
    output("train", f"--workdir={tmp_path}", "--preset=demo")
    out = output(tmp_path, program=[Path(__file__).parents[1] / "experiments" / "show_demo.py"])
    assert "I am a student. → 我是学生。" in out
    assert float(re.search(r"BLEU ([\d.]+) on 200 unseen", out)[1]) >= 95


@pytest.mark.skipif(not os.environ.get("TX_EVERY_VARIANT"), reason="left to `make variants`")
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_learns_the_demo(variant, tmp_path, record_property):
    run = f"--workdir={tmp_path}", "--devices=1"
    output("train", *run, "--preset=demo", *(f"--model.{change}" for change in variant.split()))
    bleu = json.loads(output("evaluate", *run, "--json"))["bleu"]
    record_property("bleu", bleu)
    assert bleu >= 80
