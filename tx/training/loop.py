"""The one training loop."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import jax
import numpy as np

from tx.errors import UserError, WorkdirError
from tx.nn.types import Batch, Params
from tx.runtime import hardware
from tx.runtime.bundle import Bundle
from tx.runtime.hosts import from_leader, is_alone, is_leader, largest
from tx.runtime.memory import is_out_of_memory, size_in_bytes
from tx.runtime.messages import say
from tx.storage import checkpoints
from tx.storage.progress import Progress, Validation
from tx.storage.workdir import Workdir
from tx.training.callbacks import Callbacks, Line
from tx.training.compiled_step import metrics_of
from tx.training.interrupts import Interrupts
from tx.training.layout import Layout
from tx.training.preparation import Run
from tx.training.recorder import Recorder
from tx.training.schedules import learning_rate
from tx.training.state import State
from tx.training.step import Hyperparameters
from tx.training.step_inputs import hyperparameters
from tx.training.validation import Validator

Step = Callable[[State, Batch, Hyperparameters], tuple[State, Bundle]]
# What the leader tells the other hosts, while it alone runs the callbacks.
_GO_ON, _STOP, _FAILED, _SEND_WEIGHTS = range(4)


class OutOfMemory(Exception):
    """A step of this batch's shape has failed, and has taken the state with it."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch


class Loop:
    """Steps up to the next stop, saves, validates, and repeats.

    Saving comes before validating and is amended after it. So a run can die at any moment, and the
    next process takes up whatever the newest checkpoint's progress shows as not yet done.
    """

    def __init__(
        self,
        run: Run,
        workdir: Workdir,
        step: Step,
        layout: Layout,
        recorder: Recorder,
        interrupts: Interrupts,
        callbacks: Callbacks,
    ) -> None:
        self.config, self.batches, self.total_steps = run.config, run.batches, run.total_steps
        self.workdir, self.layout, self.recorder = workdir, layout, recorder
        self.step, self.interrupts, self.callbacks = step, interrupts, callbacks
        self.has_callbacks = bool(largest(bool(callbacks)))  # Some hosts may have been given none.
        self.is_stopped = False  # By a callback.
        self.has_callback_failed = False  # Which all hosts then know.
        self.validator = Validator(run, layout)

    def train(self, state: State, progress: Progress, began: float) -> None:
        """Goes on to the run's end.

        Args:
            state: On the devices.
            progress: Where the run stands.
            began: When a run without breaks would have begun, by `time.monotonic`.
        """
        self.state, self.progress, self.began = state, progress, began
        self._validate_if_due()
        patience = self.config.train.patience
        while not (self.is_stopped or self.progress.has_ended(self.total_steps, patience)):
            with self.interrupts.deferred():
                is_interrupted = self._train_to_next_stop()
                self._save()
                if is_interrupted:
                    self.interrupts.act()
            self._validate_if_due()
        if self.progress.has_ended(self.total_steps, patience):
            self._finish()
        else:
            self._stop()

    def _is_due(self, every: int) -> bool:
        return self.progress.step % every == 0 or self.progress.step >= self.total_steps

    def _train_to_next_stop(self) -> bool:
        """Steps until a checkpoint or validation is due, and tells if a signal came first."""
        first, train = self.progress.step + 1, self.config.train
        intervals = train.checkpoint_every, train.eval_every
        last = min(*(math.ceil(first / every) * every for every in intervals), self.total_steps)
        running: collections.deque[tuple[Batch, Bundle]] = collections.deque()
        is_interrupted = False
        for step in range(first, last + 1):
            batch = self.batches.at(step)
            hyper = hyperparameters(self.config, step, self.total_steps)
            with _watching_memory(batch):
                self.state, result = self.step(self.state, batch, hyper)
            running.append((batch, result))
            # Metrics are read a step late, so that the devices work while the next batch is made.
            # But a callback must see the weights of its own step, and the first step shows at once.
            is_watched = self.has_callbacks and step % train.log_every == 0
            lag = 0 if is_watched or step == first else 1
            while len(running) > lag:
                self._account(*running.popleft())
            if (is_interrupted := self.interrupts.is_pending(step)) or self.is_stopped:
                break
        while running:
            self._account(*running.popleft())
        return is_interrupted

    def _account(self, batch: Batch, result: Bundle) -> None:
        with _watching_memory(batch):
            loss_sum, tokens, figures = metrics_of(result)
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
            return self._weights()

        outcome = _FAILED
        try:
            self.callbacks.call(self.progress.step, line, weights)
            outcome = _STOP if self.callbacks.wants_stop else _GO_ON
        finally:
            self.has_callback_failed = from_leader(outcome) == _FAILED
        return outcome == _STOP

    def _follow_leader(self) -> bool:
        while (message := from_leader(None)) == _SEND_WEIGHTS:
            self._weights()
        if message == _FAILED:
            self.has_callback_failed = True
            raise UserError("A callback has failed on host 0.")
        return message == _STOP

    def _weights(self) -> Params:
        """Whole, on the host. All hosts must call it."""
        return self.layout.fetch_weights(self.state)

    def _save(self) -> None:
        self.recorder.wait()  # At most one copy of the state lies on the host.
        state = self.layout.fetch(self.state)
        self._check_finite("update", all(np.isfinite(x).all() for x in jax.tree.leaves(state)))
        if self._is_due(self.config.train.checkpoint_every):
            self.progress = self.progress.averaging_this_step(self.config.train.average_last)
        self.recorder.save(self.progress, state)

    def _validate_if_due(self) -> None:
        step = self.progress.step
        if step == self.progress.validated_step or not self._is_due(self.config.train.eval_every):
            return
        self.progress = self._timed(self.progress.after_validation(self._validate()))
        self.recorder.amend(self.progress)

    def _validate(self) -> Validation:
        if 3 * size_in_bytes(self.layout.whole_shapes) > hardware.memory():
            self.recorder.wait()  # The host has no room for weights beside the state being saved.
        validation, samples = self.validator(self.progress.step, self._weights())
        self._check_finite("validation loss", math.isfinite(validation.loss))
        self.recorder.validation(validation, samples)
        self._log({"valid_loss": validation.loss, "valid_bleu": validation.bleu})
        return validation

    def _stop(self) -> None:
        """Chooses between the best checkpoint and this one, in a way that resuming forgets."""
        progress, best = self.progress, self.progress.best
        last = self._validate() if progress.validated_step != progress.step else None
        choice, chosen = ("last", last) if last and last.beats(best) else ("best", best)
        assert chosen
        self._end(replace(progress, validated_step=progress.step, choice=choice), chosen)

    def _finish(self) -> None:
        """Chooses between the best checkpoint and the average of the last ones, on validation."""
        if self.progress.unlogged_tokens:
            self._log_loss()
        progress = self.progress.averaging_this_step(self.config.train.average_last)
        progress = progress.without(self._lost_steps(progress))
        weights, steps = self._weights(), progress.averaged_steps
        # Without a best, its checkpoint was lost, and the last one stands in.
        best = progress.best or self.validator(progress.step, weights)[0]
        choice, chosen = "best", best
        if len(steps) > 1:
            if is_leader():
                weights = checkpoints.load_weights(self.workdir, steps, weights)
            average, _ = self.validator(progress.step, weights)
            if average.beats(best):
                choice, chosen = "average", average
        self._end(replace(progress, best=best, choice=choice), chosen)

    def _end(self, progress: Progress, chosen: Validation) -> None:
        self.progress = self._timed(progress)
        self.recorder.amend(self.progress)
        self.recorder.wait()
        ending = "Stopped early" if progress.step < self.total_steps else "Finished"
        mean = f"the mean of {len(progress.averaged_steps)} checkpoints"
        name = mean if progress.choice == "average" else f"checkpoint {chosen.step}"
        say(
            f"{ending} at step {progress.step}, after {self.progress.seconds:,.0f} s. "
            f"Chose {name}, with validation BLEU {chosen.bleu:.2f}."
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


@contextlib.contextmanager
def _watching_memory(batch: Batch) -> Iterator[None]:
    """A host that fails cannot tell the others, which wait for it: so only one alone goes on."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) and is_alone():
            raise OutOfMemory(batch) from None
        raise
