"""`tx.train`: checks everything, prepares the corpus and the workdir, and runs the loop."""

import contextlib
import datetime
import importlib.metadata
import math
import os
import platform
import sys
import time
from typing import Any

import jax
import numpy as np

from tx import checkpoints, messages, parallel
from tx.config import Config, flatten
from tx.data.batches import Batches
from tx.data.corpus import languages
from tx.data.prepared import Corpus, corpus_vocabulary, read_corpus, tokenise
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.messages import say, warn
from tx.models import Model, build_model, count_params
from tx.progress import Progress
from tx.training.loop import Loop
from tx.training.recorder import Recorder, recording
from tx.training.resuming import check_same_corpus, resumed_config
from tx.training.step import State, compile_step, init_state
from tx.training.validation import Validator
from tx.translator import Translator, load
from tx.workdir import Origin, Workdir

_LIBRARIES = (
    "tx",
    "jax",
    "jaxlib",
    "flax",
    "optax",
    "orbax-checkpoint",
    "sentencepiece",
    "sacrebleu",
)


def train(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    devices: int | None = None,
    hosts: parallel.Hosts | None = None,
) -> Translator:
    """Trains in `workdir`, or resumes the run that is there, and returns its chosen weights.

    `devices` is how many of this machine's devices to use. `hosts` joins several machines.
    """
    started = time.monotonic()
    folder = Workdir(workdir)
    folder.check_free_or_ours()
    if hosts:
        parallel.connect(hosts)
    parallel.local_devices(devices)
    with contextlib.ExitStack() as stack:
        if not parallel.is_leader():
            stack.enter_context(messages.silenced())
        _train(config, folder, devices, started, stack)
    parallel.from_leader("saved")
    return load(workdir, devices=devices)


def _train(
    asked: Config, workdir: Workdir, count: int | None, started: float, stack: contextlib.ExitStack
) -> None:
    stored = workdir.read_config() if workdir.holds_run() else None
    config = resumed_config(stored, workdir.read_origin(), asked) if stored else asked
    corpus = read_corpus(config.data)
    if stored:
        origin, vocabulary = workdir.read_origin(), workdir.read_vocabulary()
        check_same_corpus(origin, corpus.contents)
    else:
        vocabulary = corpus_vocabulary(corpus)
        config, origin = _new_run(asked, corpus, vocabulary)
    batches = Batches(
        tokenise(corpus, vocabulary),
        vocabulary.start_id,
        config.data.max_length,
        config.train.batch_tokens,
        config.train.seed,
    )
    total_steps = _total_steps(config, batches)

    progress = checkpoints.resumable(workdir)
    _check_hosts_agree([config.to_dict(), corpus.contents, progress.step])
    is_stale = progress.is_out_of_patience(config.train.patience)
    if progress.choice and (is_stale or progress.step >= total_steps):
        longer = "--train.patience" if is_stale else "--train.steps"
        say(f"This run is already finished, at step {progress.step}. Raise {longer} to go on.")
        return

    model = build_model(config.model, vocabulary.size)
    parameters = count_params(model)
    devices = parallel.on_every_host(parallel.local_devices(count, parameters))
    dtype = parallel.from_leader(str(parallel.matmul_dtype(config.train.precision, devices)))
    model = build_model(config.model, vocabulary.size, np.dtype(dtype))
    recorder = Recorder()
    if parallel.is_leader():
        stack.enter_context(workdir.locked())
        _check_untouched(workdir, stored, progress)
        origin["launches"].append(_launch(progress, devices, dtype))
        workdir.write_run(config, origin, vocabulary, corpus.valid, corpus.test)
    _report_corpus(corpus, batches, config)
    say(
        f"Training {parameters:,} parameters for {total_steps:,} steps "
        f"({total_steps / batches.steps_per_epoch:.3g} epochs) on {parallel.describe(devices)}, "
        f"in {dtype}."
    )
    if stored and progress.step:
        _report_resuming(progress, config, total_steps, _total_steps(stored, batches))
    state = parallel.replicate(_first_state(model, config, workdir, progress), devices)
    validator = Validator(corpus.valid, vocabulary, config, devices)
    if parallel.is_leader():
        recorder = stack.enter_context(recording(workdir, progress, total_steps))
    step = compile_step(model, config, devices)
    loop = Loop(
        config,
        workdir,
        devices,
        batches,
        total_steps,
        step,
        validator,
        recorder,
        state,
        progress,
        started - progress.seconds,
    )
    del state  # The first step donates it.
    loop.run()


def _new_run(asked: Config, corpus: Corpus, vocabulary: Vocabulary) -> tuple[Config, Origin]:
    """The settings with what the corpus settles filled in, and the record of what was asked."""
    data = asked.data
    resolved: dict[str, Any] = {"data.vocab_size": vocabulary.size}
    if vocabulary.size != data.vocab_size:
        say(
            f"The vocabulary has {vocabulary.size:,} pieces, not {data.vocab_size:,}, to fit the corpus."
        )
    if not (data.source or data.target) and (direction := languages(data.train[0])):
        resolved["data.source"], resolved["data.target"] = direction
    first = {name: flatten(asked)[name] for name in resolved}
    origin = Origin(preset=asked._preset, asked=first, corpus=corpus.contents, launches=[])
    return asked.override(resolved), origin


def _total_steps(config: Config, batches: Batches) -> int:
    return config.train.steps or math.ceil((config.train.epochs or 0) * batches.steps_per_epoch)


def _first_state(model: Model, config: Config, workdir: Workdir, progress: Progress) -> State:
    if not progress.step:
        return init_state(model, config)
    shapes = jax.eval_shape(lambda: init_state(model, config))
    weights = checkpoints.load(workdir, progress.step, checkpoints.WEIGHTS, shapes.weights)
    rest = shapes._replace(weights=None)
    return checkpoints.load(workdir, progress.step, checkpoints.TRAINING, rest)._replace(
        weights=weights
    )


def _check_hosts_agree(start: list[Any]) -> None:
    if parallel.largest(parallel.from_leader(repr(start)) != repr(start)):
        raise UserError(
            "The hosts differ in their settings, corpus or checkpoints. "
            "Give each the same flags, and a --workdir on a file system that they share."
        )


def _check_untouched(workdir: Workdir, stored: Config | None, progress: Progress) -> None:
    """What was read before the lock was taken must still hold."""
    now = workdir.read_config() if workdir.holds_run() else None
    with messages.silenced():
        if now != stored or checkpoints.resumable(workdir) != progress:
            raise UserError(
                f"Another process has just trained in --workdir={workdir.name}. Run again."
            )


def _launch(progress: Progress, devices: parallel.Devices, dtype: str) -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "step": progress.step,
        "command": [os.path.basename(sys.argv[0]), *sys.argv[1:]],  # noqa: PTH119
        "devices": parallel.describe(devices),
        "precision": dtype,
        "versions": {"python": platform.python_version(), **versions},
    }


def _report_corpus(corpus: Corpus, batches: Batches, config: Config) -> None:
    too_long = {f"longer than --data.max_length={config.data.max_length}": batches.too_long}
    dropped = [f"{n:,} ({reason})" for reason, n in {**corpus.dropped, **too_long}.items() if n]
    say(
        f"Read {len(corpus.trained_on):,} pairs. Using {batches.pair_count:,} for training, "
        f"{len(corpus.valid):,} for validation and {len(corpus.test):,} for testing. "
        f"Dropped {', '.join(dropped) or 'none'}."
    )
    for split, count in corpus.overlaps.items():
        if count:
            warn(f"{count:,} of the sources in --data.{split} also occur in training.")


def _report_resuming(progress: Progress, config: Config, steps: int, steps_before: int) -> None:
    say(f"Resuming from step {progress.step}.")
    if steps != steps_before and config.optimizer.schedule != "inverse_sqrt":
        warn(
            f"The run's length changes from {steps_before:,} to {steps:,} steps. Under a "
            f"{config.optimizer.schedule} schedule it will differ from a fresh run of that length."
        )
