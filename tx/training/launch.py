"""`tx.train`: checks everything, takes the workdir, and runs the loop."""

import contextlib
import functools
import os
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, overload

import numpy as np

from tx.config import Config, Request
from tx.config.request import as_request
from tx.data.corpus import CORPUS_FORMAT
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError, WorkdirError
from tx.models import parameter_counts
from tx.nn.types import Batch
from tx.runtime import messages
from tx.runtime.devices import (
    Devices,
    computing,
    local_devices,
    on_every_host,
)
from tx.runtime.hosts import Hosts, connect, from_leader, is_alone, is_leader, largest
from tx.runtime.messages import say
from tx.storage import checkpoints
from tx.storage.progress import Progress
from tx.storage.workdir import Workdir
from tx.training.announcements import (
    launch_record,
    report_corpus,
    report_fixed,
    report_start,
    stop_reported,
)
from tx.training.callbacks import Callback, Callbacks, check_callbacks
from tx.training.compiled_step import CompiledStep, step_for
from tx.training.fine_tuning import inherited
from tx.training.group import Place
from tx.training.interrupts import Interrupts
from tx.training.jobs import Job, Join, StateLost
from tx.training.loop import Loop
from tx.training.memory import check_fits, check_may_fit
from tx.training.preparation import Run, prepare_run
from tx.training.profiling import check_profile, profiled
from tx.training.recorder import Recorder, recording
from tx.training.scheduler import run_alone
from tx.training.starting import starting_state
from tx.training.unfinished import report_if_unfinished
from tx.translation.loading import load_with
from tx.translation.translator import Translator


@dataclass(frozen=True)
class Options:
    """What belongs to one launch, and not to the run. `train` explains them."""

    devices: int | None = None
    hosts: Hosts | None = None
    profile: str | os.PathLike[str] | None = None
    callbacks: Sequence[Callback] = ()
    varied: Collection[str] | None = None  # In a sweep, the settings in which its trials differ.


@dataclass(frozen=True)
class _Start:
    """Where a launch takes up its run."""

    progress: Progress
    seen: object  # The survey of the checkpoints from which `progress` came.
    began: float  # When a run without breaks would have begun, by `time.monotonic`.


@overload
def train(
    config: Config | Request,
    workdir: str | os.PathLike[str],
    *,
    callbacks: Sequence[Callback] = ...,
    devices: int | None = ...,
    hosts: Hosts | None = ...,
    profile: str | os.PathLike[str] | None = ...,
    load: Literal[True] = ...,
) -> Translator: ...
@overload
def train(
    config: Config | Request,
    workdir: str | os.PathLike[str],
    *,
    callbacks: Sequence[Callback] = ...,
    devices: int | None = ...,
    hosts: Hosts | None = ...,
    profile: str | os.PathLike[str] | None = ...,
    load: Literal[False],
) -> None: ...
def train(
    config: Config | Request,
    workdir: str | os.PathLike[str],
    *,
    callbacks: Sequence[Callback] = (),
    devices: int | None = None,
    hosts: Hosts | None = None,
    profile: str | os.PathLike[str] | None = None,
    load: bool = True,
) -> Translator | None:
    """Trains a model in a folder, or resumes the run that is there.

    The run can be stopped or killed at any moment. The same call then goes on from its last
    checkpoint, and on a finished run it only loads the result.

    Args:
        config: The settings, as from `tx.preset(name).override({...})`.
        workdir: A new or empty folder, or that of the run.
        callbacks: Functions to call at each logged step and validation, with a `tx.Event`. What
            one returns, a mapping or None, joins that line of `metrics.jsonl`. A run that one
            stops goes on if it is started again.
        devices: How many of this machine's devices to use. By default, all of them.
        hosts: A `tx.Hosts`, to train on several machines.
        profile: A folder for a profiler's trace of a few steps.
        load: Whether to load the result, which for a large model takes time and memory.

    Returns:
        A `tx.Translator` with the weights that did best on validation, or None without `load`.

    Example:
        >>> translator = tx.train(tx.preset("demo"), "runs/demo")
        >>> translator.translate("I am a student.")
        '我是学生。'
    """
    if not isinstance(config, Config | Request):
        raise UserError('tx.train takes settings and a folder: tx.train(tx.preset("demo"), "run").')
    check_callbacks(callbacks)
    folder = Workdir(workdir)
    run = train_to_end(config, folder, Options(devices, hosts, profile, callbacks))
    return load_with(run.config.decode, folder, None, devices) if load else None


def train_to_end(config: Config | Request, folder: Workdir, options: Options) -> Run:
    """`train`, with nothing loaded afterwards."""
    started, interrupts = time.monotonic(), Interrupts()
    check_trainable(folder)
    if options.profile:
        check_profile(options.profile)
    with contextlib.ExitStack() as stack:
        if options.hosts:
            connect(options.hosts)
        elif _is_under_way(folder):
            stack.enter_context(folder.locked())  # A second trainer must not start the devices.
        local_devices(options.devices)
        stack.enter_context(computing())
        if not is_leader():
            stack.enter_context(messages.silenced())
        stack.enter_context(stop_reported(folder))
        stack.enter_context(interrupts.handled())
        return run_alone(training(config, folder, options, interrupts, started), interrupts)


def check_trainable(folder: Workdir) -> None:
    folder.check_free_or_ours()
    if folder.holds_run() and (marks := folder.read_origin().keys() & {"pretrained", "saved"}):
        kind = "a saved" if "saved" in marks else "an imported"
        raise UserError(
            f"`workdir`={folder.name} holds {kind} model, which stays as it is. To fine-tune "
            f"it, give a new `workdir` and `train.init_from`={folder.name}."
        )


def training(
    config: Config | Request,
    folder: Workdir,
    options: Options,
    interrupts: Interrupts,
    started: float,
    corpus_format: int = CORPUS_FORMAT,
) -> Job[Run]:
    """Takes a run to its end, alone or beside others. `started` is by `time.monotonic`."""
    devices = on_every_host(local_devices(options.devices))
    if _is_under_way(folder):
        check_fits(folder.read_config(), devices)
    elif not folder.holds_run():
        _check_new_model(as_request(config), devices)
    seen, progress = checkpoints.survey(folder), checkpoints.resumable(folder)
    run = prepare_run(config, folder, corpus_format, functools.partial(_compile_early, options))
    _check_hosts_agree(run, progress)
    if _has_work_left(run, progress, is_trial=options.varied is not None):
        start = _Start(progress, seen, started - progress.seconds)
        yield from _train(run, folder, start, options, interrupts)
        if is_leader() and options.varied is None:  # A sweep's trials keep their length.
            report_if_unfinished(run, folder)
    from_leader("saved")
    return run


def _is_under_way(folder: Workdir) -> bool:
    """Whether the folder holds a run that has not finished, as far as can be told at once."""
    found = checkpoints.survey(folder).values()
    newest = next((each for each in found if isinstance(each, Progress)), None)
    return folder.holds_run() and (not newest.choice if newest else not found)


def _check_new_model(asked: Request, devices: Devices) -> None:
    with messages.silenced():  # Preparing the run gives the same warnings.
        taken_over = inherited(asked)
    if taken_over:
        check_fits(asked.override(taken_over).config, devices)
    else:
        check_may_fit(asked.config, devices)


def _has_work_left(run: Run, progress: Progress, is_trial: bool) -> bool:
    patience = run.config.train.patience
    if progress.choice and progress.has_ended(run.total_steps, patience):
        name = "epochs" if run.config.train.epochs else "steps"
        name = "patience" if progress.is_out_of_patience(patience) else name
        if not is_trial:  # Its sweep goes on to score it, and would refuse this advice.
            say(
                f"This run is already finished, at step {progress.step}, and is left as it is. "
                f"Raise `train.{name}` to go on."
            )
        return False
    if run.total_steps < progress.step:
        raise UserError(
            f"This run is at step {progress.step}, so it cannot end at step {run.total_steps}. "
            f"Give `train.steps`={progress.step} to end it now."
        )
    return True


def _devices_for(config: Config, options: Options) -> Devices:
    devices = on_every_host(local_devices(options.devices, parameter_counts(config)[0]))
    check_fits(config, devices)
    return devices


def _compile_early(
    options: Options, config: Config, vocabulary: Vocabulary, batches: list[Batch]
) -> None:
    """While a large corpus is tokenised. The shapes are a guess."""
    if not is_alone():  # Another host may have the corpus cached, and would not take part.
        return
    if options.varied is not None:  # How many trials will share the step is not known yet.
        return
    step = step_for(config, vocabulary, _devices_for(config, options))
    if step.spec.objective.is_built_in:  # No other step's program is kept for later.
        for batch in batches:
            step.compile_ahead([batch])


def _train(
    run: Run, workdir: Workdir, start: _Start, options: Options, interrupts: Interrupts
) -> Job[None]:
    progress, began, is_new = start.progress, start.began, True
    devices = _devices_for(run.config, options)
    step = step_for(run.config, run.vocabulary, devices, options.varied or ())
    steps = run.batches.one_step_of_each_shape(range(progress.step + 1, run.total_steps + 1))
    join = Join(step, list(map(run.batches.at, steps)), (step.key, run.batches.shapes))
    callbacks = Callbacks(options.callbacks, run, workdir.path)
    with contextlib.ExitStack() as stack:
        if is_leader():
            stack.enter_context(workdir.locked())
            _check_untouched(workdir, run, start.seen)
        profiler = stack.enter_context(profiled(options.profile)) if options.profile else None
        loop = Loop(run, workdir, step, interrupts, callbacks, profiler)
        while True:
            asked = time.monotonic()
            place: Place = yield join
            began += time.monotonic() - asked
            with contextlib.suppress(StateLost), contextlib.closing(place):
                if is_new:
                    report_fixed(workdir, step.compiled_in(options.varied or ()))
                    _announce(run, progress, step, place.is_first)
                # A fault in a plug-in shows here, before the folder is tied to these settings.
                first = step.spec.model, run, step.layout, workdir, progress.step
                place.begin(functools.partial(starting_state, *first), join.examples)
                if is_new and is_leader():
                    write_run(run, workdir, [launch_record(progress, devices, _precision(step))])
                is_new = False
                if is_leader() and not (progress.step and workdir.has_frozen()):
                    checkpoints.save_frozen(workdir, place.frozen())
                with _recording(run, workdir, progress, place) as recorder:
                    return (yield from loop.train(place, recorder, progress, began))
            progress = checkpoints.resumable(workdir)


def _precision(step: CompiledStep) -> str:
    return np.dtype(step.spec.model.dtype).name


def _announce(run: Run, progress: Progress, step: CompiledStep, is_first: bool) -> None:
    """Those who join a group later have the same to tell, and so give only their warnings."""
    config, devices = run.config, step.layout.peers.devices
    with contextlib.nullcontext() if is_first else messages.silenced(warnings=False):
        report_corpus(run)
        report_start(run, progress, devices, _precision(step))
        if len(devices) > 1 and config.train.shard == "auto" and not step.layout.is_split:
            say(f"{config.optimizer.name} cannot be split, so each device holds all of its state.")


def _recording(
    run: Run, workdir: Workdir, start: Progress, place: Place
) -> contextlib.AbstractContextManager[Recorder]:
    if not is_leader():
        return contextlib.nullcontext(Recorder())
    return recording(workdir, start, place.group.display(workdir.path.name, start, run.total_steps))


def write_run(run: Run, workdir: Workdir, launches: Sequence[dict[str, Any]]) -> None:
    """Ties the folder to the run's settings, and adds to its record of launches."""
    origin = run.origin.copy()
    origin["launches"] = [*origin["launches"], *launches]
    held_out = run.corpus.valid, run.corpus.test
    workdir.write_run(run.config, origin, run.vocabulary, *held_out, run.fingerprints)


def _check_hosts_agree(run: Run, progress: Progress) -> None:
    start = repr((run.config, run.corpus.contents, run.vocabulary.checksum, progress.step))
    if largest(from_leader(start) != start):
        raise UserError(
            "The hosts differ in their settings, corpus or checkpoints. "
            "Give each the same settings, and a `workdir` on a file system that they share."
        )


def _check_untouched(workdir: Workdir, run: Run, seen: object) -> None:
    """What was read before the lock was taken must still hold."""
    stored = workdir.read_config() if workdir.holds_run() else None
    if stored != run.stored or checkpoints.survey(workdir) != seen:
        raise WorkdirError(f"Another process has just trained in {workdir.name}. Run again.")
