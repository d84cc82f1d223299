"""The course of one run: its steps, its checkpoints, its validations and its end."""

import collections
import functools
import math
import time
from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from tx.errors import UserError, WorkdirError
from tx.evaluation.metrics import merit
from tx.models.trainable import Parts, joined, merged
from tx.nn.types import Params
from tx.runtime import hardware
from tx.runtime.allocator import release_freed_memory
from tx.runtime.hosts import from_leader, is_leader, largest
from tx.runtime.memory import size_in_bytes
from tx.storage import checkpoints
from tx.storage.progress import Progress, Validation
from tx.storage.workdir import Workdir
from tx.training.callbacks import Callbacks, Line
from tx.training.compiled_step import CompiledStep
from tx.training.figures import described
from tx.training.group import Place
from tx.training.interrupts import Interrupts
from tx.training.jobs import Aside, Halt, Job
from tx.training.preparation import Run
from tx.training.recorder import Recorder
from tx.training.schedules import learning_rate
from tx.training.state import State
from tx.training.step import Metrics
from tx.training.step_inputs import Step, hyperparameters
from tx.training.validation import Validator
from tx.translation.stored_weights import mean_weights

BeforeStep = Callable[[Callable[[], State]], None]  # It is given a way to get the state.
# What the leader tells the other hosts, while it alone runs the callbacks.
_GO_ON, _STOP, _FAILED, _SEND_WEIGHTS = range(4)


class Loop:
    """Steps up to the next stop, saves, validates, and repeats.

    Saving comes before validating and is amended after it. So a run can die at any moment, and the
    next process takes up whatever the newest checkpoint's progress shows as not yet done.
    """

    def __init__(
        self,
        run: Run,
        workdir: Workdir,
        step: CompiledStep,
        interrupts: Interrupts,
        callbacks: Callbacks,
        before_step: BeforeStep | None,
    ) -> None:
        self.config, self.batches, self.total_steps = run.config, run.batches, run.total_steps
        self.workdir, self.layout, self.arguments = workdir, step.layout, step.arguments
        self.interrupts, self.callbacks, self.before_step = interrupts, callbacks, before_step
        self.has_callbacks = bool(largest(bool(callbacks)))  # Some hosts may have been given none.
        self.has_callback_failed = False  # Which all hosts then know.
        self.validator = Validator(run, step.layout)

    def train(
        self, place: Place, recorder: Recorder, progress: Progress, began: float
    ) -> Job[None]:
        """Goes on to the run's end.

        Args:
            place: It holds the run's state.
            recorder: It writes and shows what happens.
            progress: Where the run stands.
            began: When a run without breaks would have begun, by `time.monotonic`.
        """
        self.place, self.recorder, self.progress, self.began = place, recorder, progress, began
        self.is_stopped = False  # By a callback.
        yield from self._validate_if_due()
        patience = self.config.train.patience
        while not (self.is_stopped or self.progress.has_ended(self.total_steps, patience)):
            with self.interrupts.deferred():
                is_interrupted = yield from self._train_to_next_stop()
                self._save()
                if is_interrupted:
                    self.interrupts.act()
            yield from self._validate_if_due()
        has_ended = self.progress.has_ended(self.total_steps, patience)
        yield from self._finish() if has_ended else self._stop()

    def _is_due(self, every: int) -> bool:
        return self.progress.step % every == 0 or self.progress.step >= self.total_steps

    def _train_to_next_stop(self) -> Job[bool]:
        """Steps until a checkpoint or validation is due, and tells if a signal came first."""
        first, train = self.progress.step + 1, self.config.train
        intervals = train.checkpoint_every, train.eval_every
        last = min(*(math.ceil(first / every) * every for every in intervals), self.total_steps)
        running: collections.deque[Callable[[], Metrics]] = collections.deque()

        def account(all_but: int = 0) -> None:
            while len(running) > all_but:
                self._account(running.popleft()())

        for step in range(first, last + 1):
            if self.before_step:
                self.before_step(self.place.state)
            hyper = hyperparameters(self.config, step, self.total_steps, self.arguments)
            try:
                running.append((yield Step(self.batches.at(step), hyper)))
            except Halt:
                if step > first:
                    account()
                    self._save()
                raise
            # Metrics are read a step late, so that the devices work while the next batch is made.
            # But a callback must see the weights of its own step, and the first step shows at once.
            is_watched = self.has_callbacks and step % train.log_every == 0
            account(all_but=0 if is_watched or step == first else 1)
            if (is_interrupted := self.interrupts.is_pending(step)) or self.is_stopped:
                break
        account()
        return is_interrupted

    def _account(self, metrics: Metrics) -> None:
        loss_sum, tokens, figures = metrics
        self.progress = self._timed(self.progress.after_step(loss_sum, tokens, figures))
        self._check_finite("loss", math.isfinite(loss_sum))
        self._check_finite("gradient", math.isfinite(figures["gradient_norm"]))
        self.recorder.step(self.progress)
        if self._is_due(self.config.train.log_every):
            self._log_loss()

    def _log_loss(self) -> None:
        progress, means = self.progress, self.progress.unlogged_means
        line: Line = {
            "loss": means.pop("loss"),
            "learning_rate": learning_rate(self.config, progress.step, self.total_steps),
            "target_tokens": progress.target_tokens,
            "seconds": round(progress.seconds, 3),
            **means,
        }
        self.progress = progress.after_logging()
        self.recorder.loss(line["loss"])
        try:
            self._log(line)
        except BaseException:
            if self.has_callback_failed:  # That, or its `sys.exit`, costs no step.
                self._save()
            raise

    def _log(self, line: Line) -> None:
        """Writes a line of the log, with what the callbacks add to it."""
        try:
            if self.has_callbacks:
                self.is_stopped = self._call_back(line) if is_leader() else self._follow_leader()
        finally:
            self.recorder.log(self.progress.step, line)

    def _call_back(self, line: Line) -> bool:
        """Tells whether a callback wants the run to stop."""

        def weights() -> Params:
            from_leader(_SEND_WEIGHTS)
            return jax.tree.map(lambda x: np.require(x, requirements="W"), merged(*self._parts()))

        outcome = _FAILED
        try:
            self.callbacks.call(self.progress.step, line, weights)
            outcome = _STOP if self.callbacks.wants_stop else _GO_ON
        finally:
            self.has_callback_failed = from_leader(outcome) == _FAILED
        return outcome == _STOP

    def _follow_leader(self) -> bool:
        while (message := from_leader(None)) == _SEND_WEIGHTS:
            self._parts()
        if message == _FAILED:
            self.has_callback_failed = True
            raise UserError("A callback has failed on host 0.")
        return message == _STOP

    def _parts(self) -> Parts:
        """The model's weights: whole, and on the host. All hosts must call it."""
        return Parts(self.layout.fetch_weights(self.place.state()), self.place.frozen())

    def _save(self) -> None:
        self.recorder.wait()  # At most one copy of the state lies on the host.
        state = self.layout.fetch(self.place.state())
        self._check_finite("update", all(np.isfinite(x).all() for x in jax.tree.leaves(state)))
        if self._is_due(self.config.train.checkpoint_every):
            self.progress = self.progress.averaging_this_step(self.config.train.average_last)
        self.recorder.save(self.progress, state)

    def _validate_if_due(self) -> Job[None]:
        step = self.progress.step
        if step == self.progress.validated_step or not self._is_due(self.config.train.eval_every):
            return
        validation = yield from self._validate()
        self.progress = self._timed(self.progress.after_validation(validation))
        self.recorder.amend(self.progress)

    def _validate(self) -> Job[Validation]:
        if 3 * size_in_bytes(self.layout.whole_shapes) > hardware.memory():
            self.recorder.wait()  # The host has no room for weights beside the state being saved.
        if self.config.train.lora:
            release_freed_memory()  # Its arrays would not fit the gaps that a step's have left.
        validation, figures, samples = yield self._scoring(joined(*self._parts()))
        if self.config.train.lora:
            release_freed_memory()
        self._check_finite("validation loss", math.isfinite(validation.loss))
        self.recorder.validation(validation.step, figures, samples)
        self._log(dict(figures))
        return validation

    def _scoring(self, weights: Params) -> Aside:
        return Aside(functools.partial(self.validator, self.progress.step, weights))

    def _stop(self) -> Job[None]:
        """Chooses between the best checkpoint and this one, in a way that resuming forgets."""
        progress, best = self.progress, self.progress.best
        last = (yield from self._validate()) if progress.validated_step != progress.step else None
        choice, chosen = ("last", last) if last and last.beats(best) else ("best", best)
        assert chosen
        self._end(replace(progress, validated_step=progress.step, choice=choice), chosen)

    def _finish(self) -> Job[None]:
        """Chooses between the best checkpoint and the average of the last ones, on validation."""
        if self.progress.unlogged_tokens:
            self._log_loss()
        progress = self.progress.averaging_this_step(self.config.train.average_last)
        progress = progress.without(self._lost_steps(progress))
        steps = progress.averaged_steps
        # Without a best, its checkpoint was lost, and the last one stands in.
        best = progress.best or (yield self._scoring(joined(*self._parts())))[0]
        choice, chosen = "best", best
        if len(steps) > 1:
            weights = None  # Only the leader validates.
            if is_leader():
                parts = self.layout.weight_shapes, self.place.frozen()
                weights = mean_weights(self.workdir, steps, *parts, self.config.train)
            average, *_ = yield self._scoring(weights)
            if average.beats(best):
                choice, chosen = "average", average
        self._end(replace(progress, best=best, choice=choice), chosen)

    def _end(self, progress: Progress, chosen: Validation) -> None:
        self.progress = self._timed(progress)
        self.recorder.amend(self.progress)
        self.recorder.wait()
        metric = self.config.train.metric
        ending = "Stopped early" if progress.step < self.total_steps else "Finished"
        mean = f"the mean of {len(progress.averaged_steps)} checkpoints"
        name = mean if progress.choice == "average" else f"checkpoint {chosen.step}"
        self.recorder.ending(
            f"{ending} at step {progress.step}, after {self.progress.seconds:,.0f} s. "
            f"Chose {name}, with validation {described(metric, merit(metric, chosen.merit))}."
        )

    def _lost_steps(self, progress: Progress) -> set[int]:
        """The checkpoints that were to be chosen from, but have been damaged since their saving."""
        self.recorder.wait()
        lost: set[int] = set()
        if is_leader():
            lost = checkpoints.lost_steps(self.workdir, progress.needed_steps)
            for step in lost - {progress.step}:
                checkpoints.discard(self.workdir, step)
        lost = set(from_leader(sorted(lost)))
        if progress.step in lost:
            raise WorkdirError("The last checkpoint is damaged. Start the run again to redo it.")
        return lost

    def _timed(self, progress: Progress) -> Progress:
        return replace(progress, seconds=time.monotonic() - self.began)

    def _check_finite(self, what: str, is_finite: bool) -> None:
        if not is_finite:
            raise UserError(
                f"The {what} is not finite at step {self.progress.step}, so training stopped. "
                "Earlier checkpoints are unharmed.\nTry a lower `optimizer.learning_rate`, more "
                "`optimizer.warmup_steps` or `optimizer.clip_norm`=1, in a new workdir."
            )
