"""What must hold of whole runs: toy ones of nine steps, on the demo's corpus."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tx.config import Request
from tx.contract.claims import is_same, require
from tx.contract.learner import demo_corpus
from tx.contract.subject import Subject
from tx.runtime import messages
from tx.storage.metrics_log import read_log
from tx.storage.workdir import Workdir
from tx.training.callbacks import Event
from tx.training.compiled_step import shared_programs
from tx.training.launch import Options, train_to_end
from tx.translation.loading import read_model
from tx.translation.translator import Translator

# The break at step 5 falls in the second epoch, between two logged steps, and before a validation.
_RUN = {
    "data": {"valid": None, "test": None, "max_pairs": 40, "valid_size": 4},
    "train": {"steps": 9, "batch_tokens": 128, "patience": 0, "average_last": 2},
    "train.log_every": 2,
    "train.eval_every": 5,
    "train.checkpoint_every": 3,
}
_HIDDEN_STATE = (
    "A checkpoint holds the weights and the optimizer's state, and nothing else. So keep no state "
    "in Python, and draw no random numbers but from tx's seeds."
)


class _Broken(Exception):
    pass


def a_resumed_run_ends_with_the_very_bits(subject: Subject, devices: int = 1) -> None:
    steps_after = []

    def break_off(event: Event) -> None:
        if "valid_loss" in event.metrics:
            raise _Broken

    def note_step(event: Event) -> None:
        steps_after.append(event.step)

    with _toy_run(subject, callbacks=()) as (run, scratch):
        whole, broken = Workdir(scratch / "whole"), Workdir(scratch / "broken")
        train_to_end(run, whole, Options(devices))
        with contextlib.suppress(_Broken):
            train_to_end(run, broken, Options(devices, callbacks=[break_off]))
        if subject.plugins:  # As in a new process, their Python code runs again.
            shared_programs.cache_clear()
        train_to_end(run, broken, Options(devices, callbacks=[note_step]))
        require(steps_after[:1] == [5], "The run did not go on from where it broke off.")
        for checkpoint in "last", None:
            require(
                is_same(*(read_model(each, checkpoint)[2] for each in (whole, broken))),
                f"A run that was broken off and resumed ends with other weights. {_HIDDEN_STATE}",
            )
        require(
            _logged(whole) == _logged(broken),
            f"A run that was broken off and resumed logs other figures. {_HIDDEN_STATE}",
        )


def what_a_callback_returns_can_be_logged(subject: Subject) -> None:
    """The only check that calls the config's callbacks, since they may act outside the run."""
    with _toy_run(subject, subject.config.train.callbacks) as (run, scratch):
        train_to_end(
            run, Workdir(scratch / "check_contract"), Options(1)
        )  # It refuses what it cannot log.


@contextlib.contextmanager
def _toy_run(subject: Subject, callbacks: tuple[str, ...]) -> Iterator[tuple[Request, Path]]:
    config = subject.config.override(demo_corpus(subject.config) | {"data.vocab_size": 600})
    config = config.override(_RUN | {"train.callbacks": callbacks})
    with tempfile.TemporaryDirectory() as scratch, messages.silenced():
        if vocabulary := subject.lexicon.vocabulary:  # A run takes one over by fine-tuning.
            start, learner = Path(scratch, "start"), subject.learner
            Translator(learner.config, vocabulary, learner.params, 1).save(start)
            taken = {"train.init_from": start, "data.vocab_size": vocabulary.size}
            config = Request.in_full(config).override(taken).config
        yield Request.in_full(config), Path(scratch)


def _logged(workdir: Workdir) -> list[dict[str, Any]]:
    return [{**line, "seconds": None} for line in read_log(workdir.metrics)]
