"""A run small enough for tests, and ways to look at what it leaves."""

import hashlib
import json
import subprocess
import sys

import jax
import numpy as np
import pytest

import tx
from tx.runtime.hardware import has_accelerator_plugin

SMALL = {
    "data.vocab_size": 600,
    "data.max_pairs": 400,
    "data.valid": None,
    "data.valid_size": 12,
    "data.test": None,
    "data.test_size": 10,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.d_model": 16,
    "model.heads": 2,
    "model.d_ff": 32,
    "model.dropout": 0.1,
    "optimizer.name": "adamw",
    "optimizer.learning_rate": 0.02,
    "optimizer.warmup_steps": 5,
    "optimizer.schedule": "inverse_sqrt",
    "train.steps": 40,
    "train.batch_tokens": 256,
    "train.precision": "float32",
    "train.log_every": 4,
    "train.eval_every": 15,
    "train.checkpoint_every": 10,
    "train.average_last": 2,
    "train.ema_decay": 0.5,
    "decode.beam": 2,
}
if has_accelerator_plugin():  # Many tests compare bits.
    SMALL["train.repeatable"] = True


def only_on_a_cpu(reason):
    return pytest.mark.skipif(jax.default_backend() != "cpu", reason=reason)


def small(changes=None):
    return tx.preset("demo").override(SMALL).override(changes or {})


WORDS = ["zero", "one", "two", "three", "four", "five"]
LANGUAGES = {"upper": str.upper, "digits": lambda word: str(WORDS.index(word))}


def toy_corpus(path, language, numbers):
    """The SPEC of a table in which each of these numbers, in base 6, is a source of four words."""
    sources = ([WORDS[n // 6**place % 6] for place in range(4)] for n in numbers)
    rows = (f"{' '.join(s)}\t{' '.join(map(LANGUAGES[language], s))}\n" for s in sources)
    path.write_text("".join(rows), "utf-8")
    return f"{path}@target={language}"


def in_two_directions(folder, changes=None):
    numbers = np.random.default_rng(0).permutation(6**4).tolist()
    splits = {"train": numbers[:300], "valid": numbers[300:310], "test": numbers[310:330]}
    data = {
        split: [toy_corpus(folder / f"{split}-{x}.tsv", x, own) + f"@name={x}" for x in LANGUAGES]
        for split, own in splits.items()
    }
    data |= {"source": "words", "target": None, "max_pairs": None, "vocab_size": 380}
    train = {"steps": 240, "eval_every": 80, "checkpoint_every": 80, "metric": "ter"}
    return small({"data": data, "train": train}).override(changes or {})


def train_flags(workdir, changes=None, devices=1):
    settings = SMALL | (changes or {})
    flags = [f"--{name}={'' if value is None else value}" for name, value in settings.items()]
    return ["train", f"--workdir={workdir}", "--preset=demo", f"--devices={devices}", *flags]


def start(*arguments, program=("-m", "tx"), **options):
    command = [sys.executable, *map(str, program), *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def logged(workdir):
    """The lines of metrics.jsonl, without the times, which no two runs share."""
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if key != "seconds"} for line in lines]


def checksum(params):
    leaves = (np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(params))
    return hashlib.sha256(b"".join(leaves)).hexdigest()


def outcome(workdir):
    """All that must be the same, to the bit, however often a run was broken off."""
    choices = None, "best", "last", "average"
    weights = [checksum(tx.load(workdir, checkpoint=c, devices=1).params) for c in choices]
    return logged(workdir), weights


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}
