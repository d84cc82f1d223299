"""Time and memory of preparing and resuming, on generated corpora of WMT-like sentences."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil
from absl import app, flags
from measuring import logged_losses, machine, run_python

import tx
from tx.storage.checksums import sealed, unsealed

SIZES = flags.DEFINE_multi_integer("pairs", [450_000, 4_500_000], "Sizes of the corpora.")
RESUME = flags.DEFINE_bool("resume", True, "Also resume the run, early and late.")
CLEAN = flags.DEFINE_bool("clean", False, "Apply every rule of cleaning, to real sentences.")

# The paper's vocabulary and batches, with a network so small that only the data's cost shows.
SETTINGS = (
    "--preset=base --model.encoder_layers=1 --model.decoder_layers=1 --model.d_model=8 "
    "--model.heads=1 --model.d_ff=8 --train.batch_tokens=512 --train.log_every=1 "
    "--data.valid_size=2"
)


class Launch(NamedTuple):
    seconds: float  # From the start of the process until its first step is in the log.
    cpu_seconds: float
    peak_bytes: int
    has_tokenised: bool


def generate(paths: list[Path], pairs: int) -> None:
    """Sentences of about 24 words, log-normal in length, from 200,000 words under Zipf's law."""
    random = np.random.default_rng(0)
    lengths = random.lognormal(3.05, 0.5, pairs)
    for path, alphabet in zip(paths, ["etaoinshrdlucmfw", "enisratdhulcgmäü"], strict=True):
        sizes = random.integers(2, 5, 200_000) + np.log10(np.arange(1, 200_001)).astype(int)
        words = np.array(["".join(random.choice(list(alphabet), n)) for n in sizes], object)
        with path.open("w", encoding="utf-8") as file:
            for chunk in np.array_split(lengths, pairs // 10_000 + 1):
                ends = np.cumsum(np.ceil(chunk * random.lognormal(0, 0.15, len(chunk))).astype(int))
                drawn = words[(len(words) ** random.random(ends[-1])).astype(int) - 1].tolist()
                spans = zip([0, *ends[:-1]], ends, strict=True)
                file.writelines(" ".join(drawn[start:end]) + ".\n" for start, end in spans)


def combine_captions(paths: list[Path], pairs: int) -> None:
    """Each pair is two of Multi30k's, so that a language can be identified. A tenth are repeats."""
    captions = np.array(list(tx.corpus(tx.preset().override({"data.train": "multi30k"}))), object)
    chosen = np.random.default_rng(0).integers(len(captions), size=(pairs, 2))
    chosen[1::10] = chosen[::10][: len(chosen[1::10])]
    for path, side in zip(paths, captions.T, strict=True):
        with path.open("w", encoding="utf-8") as file:
            file.writelines(f"{side[first]} {side[second]}\n" for first, second in chosen)


def train(workdir: Path, spec: str, steps: int) -> Launch:
    """A launch that has one step to take."""
    times: list[float] = []

    def watch() -> None:
        if not times and steps in logged_losses(workdir):
            (process,) = psutil.Process().children()
            times.extend([time.monotonic() - started, sum(process.cpu_times()[:2])])

    arguments = f"--workdir={workdir}", f"--data.train={spec}", f"--train.steps={steps}"
    arguments += ("--data.clean=all",) * CLEAN.value
    started = time.monotonic()
    measured = run_python("-m", "tx", "train", *SETTINGS.split(), *arguments, until=watch)
    return Launch(*times, measured.peak_bytes, "Tokenising" in measured.messages)


def newest(workdir: Path) -> Path:
    return max(workdir.glob("checkpoints/*/progress.json"), key=lambda path: int(path.parent.name))


def relabelled(workdir: Path, step: int) -> Path:
    """A copy of a run of one step, whose checkpoint claims to be that of `step`."""
    copy = Path(shutil.copytree(workdir, workdir.with_name(f"at{step}")))
    path = newest(copy)
    stored = unsealed(json.loads(path.read_text()))
    stored["progress"] |= {"step": step, "validated_step": step, "averaged_steps": [], "best": None}
    path.write_text(json.dumps(sealed(stored)))
    path.parent.rename(path.parent.with_name(str(step)))
    return copy


def main(_: list[str]) -> None:
    print(machine(), end="\n\n")
    columns = "seconds to the first step | of the first run's | CPU seconds | peak memory, GB"
    print(f"| pairs | start | {columns} | tokenised |\n{'| --- ' * 7}|")
    for pairs in SIZES.value:
        with tempfile.TemporaryDirectory() as scratch:
            paths = [Path(scratch, "train.en"), Path(scratch, "train.de")]
            (combine_captions if CLEAN.value else generate)(paths, pairs)
            spec, first = ",".join(map(str, paths)), Path(scratch, "first")
            with mock.patch.dict(os.environ, TX_CACHE=str(Path(scratch, "cache"))):
                results = {"first run": train(first, spec, 1)}
                results["second run"] = train(Path(scratch, "second"), spec, 1)
                for step in (100, 100_000) if RESUME.value else ():
                    results[f"resume at {step:,}"] = train(relabelled(first, step), spec, step + 1)
        for start, launch in results.items():
            share = launch.seconds / results["first run"].seconds
            print(
                f"| {pairs:,} | {start} | {launch.seconds:.1f} | {share:.3f} "
                f"| {launch.cpu_seconds:.1f} | {launch.peak_bytes / 1e9:.2f} "
                f"| {'yes' if launch.has_tokenised else 'no'} |",
                flush=True,
            )


if __name__ == "__main__":
    app.run(main)
