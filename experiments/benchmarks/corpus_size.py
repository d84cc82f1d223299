"""Time and memory of preparing and resuming, on generated corpora of WMT-like sentences."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags
from measuring import machine, run_python

from tx.storage.checksums import sealed, unsealed

SIZES = flags.DEFINE_multi_integer("pairs", [450_000, 4_500_000], "Sizes of the corpora.")

# The paper's vocabulary and batches, with a network so small that only the data's cost shows.
SETTINGS = (
    "--preset=base --model.encoder_layers=1 --model.decoder_layers=1 --model.d_model=8 "
    "--model.heads=1 --model.d_ff=8 --train.batch_tokens=512 --train.log_every=1 "
    "--data.valid_size=2"
)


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


def train(workdir: Path, spec: str, steps: int) -> tuple[float, float, bool]:
    """Seconds of this launch up to its first step, peak GB, and whether it tokenised."""
    log = workdir / "metrics.jsonl"
    lines_before, seconds_before = 0, 0.0
    if workdir.exists():
        lines_before = len(log.read_text().splitlines())
        seconds_before = json.loads(newest(workdir).read_text())["progress"]["seconds"]
    arguments = f"--workdir={workdir}", f"--data.train={spec}", f"--train.steps={steps}"
    measured = run_python("-m", "tx", "train", *SETTINGS.split(), *arguments)
    seconds = json.loads(log.read_text().splitlines()[lines_before])["seconds"] - seconds_before
    return seconds, measured.peak_bytes / 1e9, "Tokenising" in measured.messages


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
    print("| pairs | start | seconds to the first step | peak memory, GB | tokenised |")
    print("| --- | --- | --- | --- | --- |")
    for pairs in SIZES.value:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["TX_CACHE"] = str(Path(scratch, "cache"))
            paths = [Path(scratch, "train.en"), Path(scratch, "train.de")]
            generate(paths, pairs)
            spec, first = ",".join(map(str, paths)), Path(scratch, "first")
            results = {"first run": train(first, spec, 1)}
            results["second run"] = train(Path(scratch, "second"), spec, 1)
            for step in (100, 100_000):
                results[f"resume at {step:,}"] = train(relabelled(first, step), spec, step + 1)
        for start, (seconds, peak, tokenised) in results.items():
            answer = "yes" if tokenised else "no"
            print(f"| {pairs:,} | {start} | {seconds:.0f} | {peak:.2f} | {answer} |", flush=True)


if __name__ == "__main__":
    app.run(main)
