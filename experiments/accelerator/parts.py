"""The parts of check.py: `parts.py NAME SCRATCH FORM`. Each prints its section of the report.

A part either uses JAX itself, or starts processes that do. It never does both, so the imports are
within the functions.
"""

import configparser
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

HERE = Path(__file__).resolve().parent
BENCHMARKS = HERE.parent / "benchmarks"
MULTI30K_STEPS = 3776  # What the preset's 16 epochs come to.
LIBRARIES = "tx jax jaxlib flax optax orbax-checkpoint numpy torch ctranslate2"
# The quick form's runs all have this shape and recipe, so that they share their compilations.
QUICK = {
    "data.max_pairs": 400,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.d_model": 16,
    "model.heads": 2,
    "model.d_ff": 32,
    "model.dropout": 0.1,
    "optimizer.name": "adam",
    "optimizer.warmup_steps": 10,
    "optimizer.weight_decay": 0.0,
    "train.steps": 40,
    "train.batch_tokens": 128,
    "train.consistency": 0.0,
    "train.average_last": 1,
    "train.ema_decay": 0.0,
    "decode.beam": 1,
    "decode.extra_length": 2,
}


def python(*arguments: object, status: int = 0, **options: Any) -> str | None:
    """Its messages are the part's own, and so is its output unless that is asked for."""
    done = subprocess.run([sys.executable, *map(str, arguments)], text=True, **options)
    if done.returncode != status:
        command = " ".join(map(str, arguments))
        sys.exit(f"`{command[:200]}` ended with status {done.returncode}.")
    return done.stdout


def as_flags(settings: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in settings.items()]


def train_and_score(workdir: Path, *flags: str) -> dict[str, Any]:
    began = time.monotonic()
    python("-m", "tx", "train", f"--workdir={workdir}", *flags)
    trained = time.monotonic()
    scores = python(
        "-m", "tx", "evaluate", f"--workdir={workdir}", "--json", stdout=subprocess.PIPE
    )
    ended, scores = time.monotonic(), json.loads(scores)
    (launch,) = json.loads((workdir / "tx-run.json").read_text())["launches"]
    print(
        f"**{ended - began:.0f} s** from the launch to {scores['bleu']:.2f} BLEU on "
        f"{scores['sentences']:,} test pairs, in {launch['precision']} on {launch['devices']}: "
        f"{trained - began:.0f} s for `tx train` and {ended - trained:.0f} s for `tx evaluate`."
    )
    return scores


def version(distribution: str) -> str | None:
    return next((each.version for each in metadata.distributions(name=distribution)), None)


def missing_libraries() -> list[str]:
    (setup := configparser.ConfigParser()).read(HERE.parents[1] / "setup.cfg", "utf-8")
    names = re.findall(r"^[\w-]+", setup["options"]["install_requires"], re.MULTILINE)
    return [name for name in names if not version(name)]


class Parts:
    def __init__(self, scratch: Path, is_quick: bool) -> None:
        self.scratch, self.is_quick = scratch, is_quick
        self.demo_settings = QUICK if is_quick else {}
        self.users_cache = os.environ.get("TX_CACHE", "")
        os.environ["TX_CACHE"] = str(scratch / "cache")  # Empty at first, as on a new machine.
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)

    @property
    def found(self) -> dict[str, Any]:
        """What the first part found out about the device."""
        if not (file := self.scratch / "device.json").exists():
            sys.exit("This needs the part `device`, which failed.")
        return json.loads(file.read_text())

    def device(self) -> None:
        every = {each.name for each in metadata.distributions() if each.name}
        plugins = sorted(filter(re.compile(r"jax.(cuda|rocm)|libtpu|nvidia.cudnn").match, every))
        names = filter(version, LIBRARIES.split() + plugins)
        versions = ", ".join(f"{name} {version(name)}" for name in names)
        print(f"- Python {platform.python_version()}, {versions}")
        git = ["git", "-C", str(HERE), "describe", "--always", "--dirty"]
        if shutil.which("git") and (commit := subprocess.run(git, capture_output=True).stdout):
            print(f"- commit {commit.decode().strip()}")
        if missing := missing_libraries():
            print(f"- Not installed, though tx asks for them: {' '.join(missing)}")
        for name in sorted(filter(re.compile("XLA_|JAX_|CUDA_VISIBLE").match, os.environ)):
            print(f"- `{name}={os.environ[name]}`")

        import jax  # Without tx, which may lack a library.

        first, count = jax.local_devices()[0], jax.local_device_count()
        name = "the CPU" if first.platform == "cpu" else f"{count} × {first.device_kind}"
        memory = (first.memory_stats() or {}).get("bytes_limit", 0)
        found = {"name": name, "platform": first.platform, "memory": memory}
        (self.scratch / "device.json").write_text(json.dumps(found))
        print(f"- {name} ({' '.join(first.client.platform_version.split())})")
        if memory:
            print(f"- JAX may use {memory / 1e9:.0f} GB of each")

        from measuring import machine

        print(f"- {machine()}")

    def demo(self) -> None:
        flags = "--preset=demo", *as_flags(self.demo_settings)
        if train_and_score(self.scratch / "demo", *flags)["bleu"] < 95 and not self.is_quick:
            sys.exit("The demo should reach 95 BLEU.")

    def contract(self) -> None:
        import logging

        import tx
        from tx.contract.checks import CHECKS

        logging.getLogger("tx").setLevel(logging.INFO)
        logging.getLogger("tx").addHandler(lines := logging.StreamHandler(sys.stdout))
        lines.setFormatter(logging.Formatter("    %(message)s"))
        print("`tx.check_contract` of the demo:\n")
        chosen = list(CHECKS.items())[: 1 if self.is_quick else None]
        with mock.patch.dict(CHECKS, chosen, clear=True):
            tx.check_contract(tx.preset("demo"))

    def attention(self) -> None:
        from attention import compare

        if self.is_quick:
            compare((32,), tokens=64, calls=1)
        else:
            compare((32, 64, 96, 128, 512), tokens=24_576, calls=10)

    def training(self) -> None:
        has_torch, kind = bool(version("torch")), self.found["platform"]
        if not has_torch or kind == "tpu":
            print(f"Without PyTorch, which is not {'for a TPU' if has_torch else 'installed'}.\n")
        self._benchmark(f"--peer={'auto' if has_torch and kind != 'tpu' else 'none'}")

    def repeatable_cost(self) -> None:
        self._benchmark("--peer=none", "--nolimit", "--also=train.repeatable=true")

    def _benchmark(self, *flags: str) -> None:
        from corpora import WMT, write_corpus

        settings = {"shape": "base", "vocab_size": 37_000, "batch_tokens": 25_000, "steps": 32}
        like, pairs = WMT, 30_000
        if self.is_quick:
            settings = {"shape": "demo", "vocab_size": 200, "batch_tokens": 128, "steps": 3}
            like, pairs = WMT._replace(words=100, longest=8), 300
        elif self.found["platform"] == "gpu" and self.found["memory"] < 28e9:
            settings["batch_tokens"] //= 4  # PyTorch takes a step in one piece.
        if self.found["platform"] == "gpu":
            settings["devices"] = 1  # As PyTorch.
        settings["corpus"] = write_corpus(self.scratch / "wmt.jsonl", like, pairs)
        print("On a generated corpus with lengths like WMT's.\n")
        python(BENCHMARKS / "training.py", "--rounds=1", "--nomemory", *as_flags(settings), *flags)

    def multi30k(self) -> None:
        from corpora import MULTI30K, write_corpus
        from measuring import copy_multi30k, multi30k_files

        cache, settings = self.scratch / "multi30k-cache", {}
        os.environ["TX_CACHE"] = self.users_cache
        if is_real := not self.is_quick and all(map(Path.exists, multi30k_files())):
            copy_multi30k(cache)
            print("On Multi30k, with empty caches.\n")
        else:
            like, sizes = MULTI30K, (29_000, 1014, 1000)
            settings = {"train.steps": MULTI30K_STEPS, "data.bleu_tokenizer": "none"}
            if self.is_quick:
                like, sizes = like._replace(words=100, longest=8), (400, 8, 8)
                settings |= QUICK | {"data.vocab_size": 200}
            for seed, split in enumerate(["train", "valid", "test"]):
                file = self.scratch / f"{split}.jsonl"
                settings[f"data.{split}"] = write_corpus(file, like, sizes[seed], seed)
            print("On a generated corpus like Multi30k, so the score compares with no other.\n")
        os.environ["TX_CACHE"] = str(cache)
        scores = train_and_score(
            self.scratch / "multi30k", "--preset=multi30k", *as_flags(settings)
        )
        if is_real and scores["bleu"] < 39:
            sys.exit("That is under 39 BLEU. docs/performance.md has what a CPU reaches.")

    def decoding(self) -> None:
        for name in "multi30k", "demo":  # The first may have failed, or have been left out.
            if any((workdir := self.scratch / name).glob("checkpoints/*/progress.json")):
                break
        else:
            sys.exit("This needs a model from the part `multi30k` or `demo`.")
        if name == "multi30k":
            os.environ["TX_CACHE"] = str(self.scratch / "multi30k-cache")
        print(f"The model of the part `{name}`.\n")
        python(BENCHMARKS / "precisions.py", workdir, 1 if self.is_quick else 3)
        if version("ctranslate2") and not self.is_quick:
            python(BENCHMARKS / "decoding.py", f"--workdir={workdir}", "--rounds=3")

    def resume(self) -> None:
        self._kill_and_resume(repeatable=False)
        print("The second launch found the first one's compiled step in the cache.")

    def resume_repeatable(self) -> None:
        self._kill_and_resume(repeatable=True)
        print("The second launch compiled anew, with an empty cache.")

    def _kill_and_resume(self, repeatable: bool) -> None:
        folder = self.scratch / f"resume-{repeatable}"
        settings = json.dumps(self.demo_settings | {"train.repeatable": repeatable})
        python(HERE / "resuming.py", "first", folder, settings, status=-signal.SIGKILL)
        if repeatable:
            os.environ["TX_CACHE"] = str(folder / "cache")
        python(HERE / "resuming.py", "second", folder, settings)


if __name__ == "__main__":
    name, scratch, form = sys.argv[1:]
    getattr(Parts(Path(scratch), form == "quick"), name)()
