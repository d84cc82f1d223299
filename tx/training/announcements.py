"""What a run says about itself as it starts and stops: to the user, and in its workdir."""

import contextlib
import datetime
import importlib.metadata
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tx.config.directions import Direction
from tx.data.corpus import describe_dropped
from tx.data.tokenised import TokenisedPairs
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.models import frozen_count, parameter_counts
from tx.runtime.devices import Devices, describe_devices
from tx.runtime.messages import quote, say, warn, without_passwords
from tx.storage import checkpoints
from tx.storage.progress import Progress
from tx.storage.workdir import Workdir
from tx.training.preparation import Run

_LIBRARIES = "tx jax jaxlib flax optax orbax-checkpoint numpy sentencepiece sacrebleu"


def report_corpus(run: Run) -> None:
    corpus, limit = run.corpus, f"longer than `data.max_length`={run.config.data.max_length}"
    dropped = {**corpus.dropped["train"], limit: run.batches.too_long}
    (source, target), data = corpus.first_pair, run.config.data
    languages = corpus.directions[0].filled(Direction(data.source, data.target))
    say(f"Read {len(corpus.trained_on):,} pairs from `data.train`. {describe_dropped(dropped)}")
    corpus.cleaning.report()
    quote(
        f"The first: [{languages.source or 'source'}] {source[:80]} "
        f"→ [{languages.target or 'target'}] {target[:80]}"
    )
    say(
        f"Using {run.batches.pair_count:,} pairs for training, {len(corpus.valid):,} for "
        f"validation and {len(corpus.test):,} for testing."
    )
    _report_parts(run)
    if run.config.train.init_from:
        _warn_of_unknown_text(run.pairs, run.vocabulary)
    for split, count in corpus.overlaps.items():
        if corpus.dropped[split].total():
            warn(f"In `data.{split}`: {describe_dropped(corpus.dropped[split])}")
        if count:
            warn(f"{count:,} of the sources in `data.{split}` also occur in training.")


def _report_parts(run: Run) -> None:
    """Each corpus and each held-out set, where there are several."""
    corpus, has_several = run.corpus, len(run.corpus.directions) > 1
    for part, (pairs, share) in zip(corpus.parts, run.batches.shares(), strict=True):
        traits = [str(part.direction)] * has_several + [f"tag {part.tag}"] * bool(part.tag)
        if len(corpus.parts) > 1:
            name = ", ".join([part.name, *traits])
            quote(f"  {name}: {pairs:,} pairs, {share:.1%} of the target tokens")
        if not pairs:
            warn(f"No pair of {part.name} is left to train on.")
    for split, sets in corpus.sets.items():
        for each in sets if len(sets) > 1 or has_several else ():
            quote(f"  {split} set {each.name}, {each.direction}: {len(each.pairs):,} pairs")


def _warn_of_unknown_text(pairs: TokenisedPairs, vocabulary: Vocabulary) -> None:
    places = np.flatnonzero(pairs.ids == vocabulary.unknown_id)
    owners = np.searchsorted(np.cumsum(pairs.lengths.sum(axis=1)), places, side="right")
    if count := len(np.unique(owners)):
        warn(
            f"{count:,} of {len(pairs.lengths):,} training pairs hold characters that this model's "
            "vocabulary lacks. It can neither read nor write those, whatever its loss says."
        )


def launch_record(progress: Progress, devices: Devices, precision: str) -> dict[str, Any]:
    program = Path(sys.argv[0]).name.replace("__main__.py", "tx")
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES.split()}
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "step": progress.step,
        "command": [program, *map(without_passwords, sys.argv[1:])],
        "devices": describe_devices(devices),
        "precision": precision,
        "versions": {"python": platform.python_version(), **versions},
    }


def report_fixed(trial: Workdir, settings: list[str]) -> None:
    for name in settings:
        say(
            f"Trial {trial.path.name} shares no step with other values of `{name}`, as a plug-in "
            "needs that as a plain float."
        )


def report_start(run: Run, progress: Progress, devices: Devices, precision: str) -> None:
    trained, frozen = parameter_counts(run.config)[1], frozen_count(run.config)
    hardware = f"{describe_devices(devices)}, in {precision}"
    steps, schedule = run.total_steps, run.config.optimizer.schedule
    epochs = steps / run.batches.steps_per_epoch
    say(
        f"Training {trained:,} parameters for {steps:,} steps ({epochs:.1f} epochs) "
        f"on {hardware}." + (f" Another {frozen:,} are frozen." if frozen else "")
    )
    if steps < (warmup := run.config.optimizer.warmup_steps):
        warn(
            f"The run ends inside its warm-up of {warmup:,} steps, and may learn little. Raise "
            "`train.epochs` or `train.steps`, or lower `train.batch_tokens`."
        )
    if run.config.optimizer.name == "adam" and (decay := run.config.optimizer.weight_decay) >= 0.01:
        warn(
            f"Under adam, `optimizer.weight_decay`={decay} is an L2 penalty that can wipe out the "
            "weights. Set it to 0, or give `optimizer.name`=adamw."
        )
    if run.stored and progress.step:
        say(f"Resuming from step {progress.step}.")
        if steps != (before := run.steps_under(run.stored)) and schedule != "inverse_sqrt":
            warn(
                f"The run's length changes from {before:,} to {steps:,} steps. Under a {schedule} "
                "schedule it will differ from a fresh run of that length."
            )


@contextlib.contextmanager
def stop_reported(workdir: Workdir) -> Iterator[None]:
    """After Ctrl-C or SIGTERM, it tells the user how to go on."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        where = f", and saved at step {step}" if (step := saved_step(workdir)) else ""
        if workdir.holds_run():
            say(f"Stopped{where}. To resume, train in the same workdir again.")
        else:
            say("Stopped before anything was stored. To start again, give all the settings.")
        raise


def saved_step(workdir: Workdir) -> int:
    """That of the newest checkpoint, or 0."""
    with contextlib.suppress(UserError):
        return (checkpoints.newest(workdir) or Progress()).step
    return 0
