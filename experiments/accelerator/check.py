"""Checks and measures tx on this machine's GPU or TPU, without a network, and writes one report.

Each part runs in processes of its own, one after another, because only one process can have a TPU
or all of a GPU's memory. This one needs only Python's own library, so that it can report on an
installation that is broken.
"""

import argparse
import configparser
import contextlib
import datetime
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CAUSE_LINES = 40


class Part(NamedTuple):
    title: str
    share: int  # Of the time. In a whole check, about the seconds that it is expected to need.
    needs_gpu: bool = False


PARTS = {  # By the names of their functions in parts.py.
    "device": Part("The device", 15),
    "demo": Part("The demo", 35),
    "contract": Part("The contract", 55),
    "attention": Part("Fused against plain attention", 25),
    "training": Part("Training speed", 110),
    "multi30k": Part("The multi30k preset, from launch to score", 90),
    "decoding": Part("Translation speed", 25),
    "resume": Part("A kill and a resume", 30),
    "resume_repeatable": Part("A kill and a resume with `train.repeatable`", 40, needs_gpu=True),
    "repeatable_cost": Part("What `train.repeatable` costs", 40, needs_gpu=True),
}


class Outcome(NamedTuple):
    verdict: str = "not run yet"
    seconds: float | None = None
    text: str = ""


def time_limit(share: float, later_shares: float, seconds_left: float) -> float:
    """A part may overrun, but leaves the later ones at least half of their shares."""
    return min(2 * share + 30, seconds_left - later_shares / 2)


def run_part(command: Sequence[object], seconds: float, env: Mapping[str, str]) -> Outcome:
    """Its output is its section of the report. If it fails, its last messages are the cause."""
    began = time.monotonic()
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as messages,
    ):
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": messages}
        process = subprocess.Popen(
            list(map(str, command)), env=env, start_new_session=True, **streams
        )
        try:
            status = process.wait(seconds)
            verdict = f"FAILED with status {status}" if status else "ok"
        except subprocess.TimeoutExpired:
            verdict = "FAILED: out of time"
        finally:
            end_group(process)
        output.seek(0)
        messages.seek(0)
        text, said = output.read().strip(), messages.read().splitlines()
    if verdict != "ok" and said:
        cause = "\n".join(line[:500] for line in said[-CAUSE_LINES:])
        text += f"\n\nIts last messages:\n\n```\n{cause}\n```"
    return Outcome(verdict, time.monotonic() - began, text.strip())


def end_group(process: subprocess.Popen) -> None:
    """Kills what is left of a part, and gives it a moment to let go of the device."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        for _ in range(30):
            os.killpg(process.pid, signal.SIGKILL)
            time.sleep(0.1)
            process.poll()


def environment(scratch: Path) -> dict[str, str]:
    """The parts import this checkout's tx, whether or not it is installed."""
    paths = [ROOT, ROOT / "experiments" / "benchmarks", os.environ.get("PYTHONPATH")]
    if not any(metadata.distributions(name="tx")):  # A run records the version of tx.
        (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg", "utf-8")
        version = setup["metadata"]["version"]
        (info := scratch / "site" / f"tx-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: tx\nVersion: {version}\n")
        paths.append(info.parent)
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
        "PYTHONUNBUFFERED": "1",  # A part that is cut off keeps what it has printed.
        "PYTHONUTF8": "1",
        "PYTHONFAULTHANDLER": "1",
        "TMPDIR": str(scratch),
    }


def render(heading: str, outcomes: Mapping[str, Outcome]) -> str:
    lines = [heading, "", "| part | result | seconds |", "| --- | --- | --- |"]
    for name, (verdict, seconds, _) in outcomes.items():
        lines.append(f"| `{name}` | {verdict} | {'' if seconds is None else f'{seconds:.0f}'} |")
    if late := [name for name, outcome in outcomes.items() if "out of time" in outcome.verdict]:
        lines += ["", f"For more time: `make accelerator FLAGS=--parts={','.join(late)}`"]
    for name, outcome in outcomes.items():
        if outcome.text:
            lines += ["", f"## {PARTS[name].title}: {outcome.verdict}", "", outcome.text]
    return "\n".join(lines) + "\n"


def check(options: argparse.Namespace, scratch: Path) -> dict[str, Outcome]:
    """Runs the parts, and writes the report anew after each."""
    chosen = {"device", *(options.parts or PARTS)}
    if "decoding" in chosen and "demo" not in chosen:
        chosen.add("multi30k")  # It needs a model.
    names = [name for name in PARTS if name in chosen]
    outcomes = dict.fromkeys(names, Outcome())
    env, form, seconds = environment(scratch), options.form, 60 * options.minutes
    deadline, total = time.monotonic() + seconds, sum(PARTS[name].share for name in names)
    shares = {name: PARTS[name].share * seconds / total for name in names}
    date = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M} UTC"
    heading = f"# tx on a device that JAX did not start, {date}"
    while shares:
        share = shares.pop(name := next(iter(shares)))
        limit = time_limit(share, sum(shares.values()), deadline - time.monotonic())
        print(f"{name}, for at most {limit:.0f} s: ", end="", file=sys.stderr, flush=True)
        command = sys.executable, HERE / "parts.py", name, scratch, form or "full"
        outcome = outcomes[name] = run_part(command, limit, env)
        print(f"{outcome.verdict}, after {outcome.seconds:.0f} s", file=sys.stderr)
        if name == "device" and (found := scratch / "device.json").exists():
            device = json.loads(found.read_text("utf-8"))
            heading = f"# tx on {device['name']}, {date}"
            if device["platform"] == "cpu" and not form:
                form, alarm = "quick", f"JAX SEES NO GPU OR TPU in {sys.executable}."
                print(f"\n{alarm} Only the quick form will run.\n", file=sys.stderr)
                heading += f"\n\n**{alarm}** Install JAX for the device, or give make `PYTHON=`."
                outcomes[name] = outcome._replace(verdict="FAILED: only a CPU")
            for later in list(shares):
                if PARTS[later].needs_gpu and device["platform"] != "gpu" and not options.parts:
                    del shares[later]
                    outcomes[later] = Outcome("only for a GPU")
        note = "\n\nThe quick form only tries the parts. Its figures mean nothing."
        options.report.write_text(render(heading + note * (form == "quick"), outcomes), "utf-8")
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    option = parser.add_argument
    option("--form", choices=["quick", "full"], help="Unset: full, and a CPU is a failure.")
    option("--parts", type=lambda text: text.split(","), help=f"Some of: {','.join(PARTS)}.")
    option("--minutes", type=float, default=7.75, help="The limit for all parts together.")
    option("--report", type=Path, default=Path("runs/accelerator.md"), help="The file to write.")
    options = parser.parse_args()
    if unknown := set(options.parts or ()) - set(PARTS):
        parser.error(f"There is no part {', '.join(unknown)}. Choose from {','.join(PARTS)}.")
    if options.minutes <= 0:
        parser.error("--minutes must be above 0.")
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text("No part has ended.\n")  # An earlier report must not pass for this.
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # The parts do not get these.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="tx-", ignore_cleanup_errors=True) as scratch:
        outcomes = check(options, Path(scratch))
    sys.stdout.buffer.write(b"\n" + options.report.read_bytes() + b"\n")
    sys.stdout.flush()
    failed = [name for name, outcome in outcomes.items() if outcome.verdict.startswith("FAILED")]
    print(f"The report is in {options.report}.", file=sys.stderr)
    sys.exit(f"FAILED: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
