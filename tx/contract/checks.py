"""The contract: each check states one thing that training and search rely on."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from tx.config import Config, dotted
from tx.config.registry import chosen_defaults
from tx.contract.subject import END, LENGTH, ROWS, WORDS, Subject, packed, sentences, unpacked
from tx.errors import UserError
from tx.runtime import messages
from tx.runtime.devices import computing, local_devices
from tx.storage.workdir import Workdir
from tx.training.callbacks import Event
from tx.training.launch import train_to_end
from tx.translation.loading import read_model

_close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4, equal_nan=False)
_equal = np.testing.assert_equal


def steps_give_the_logits_of_the_full_pass(subject: Subject) -> None:
    sources = sentences(0, [5, 9, 2, LENGTH])
    targets = [sentences(seed, [LENGTH] * ROWS) for seed in (1, 2)]
    state = subject.init_state(unpacked(sources, targets[0]), beam_size=2, cache_length=2 * LENGTH)
    for position in range(LENGTH):
        beams = [unpacked(sources, own) for own in targets]
        ids = np.stack([beam.target.ids[:, position] for beam in beams], axis=1)
        logits, state = subject.step(state, ids, np.full(ROWS, position))
        _equal(
            bool(state.overflowed.any()),
            False,
            "The state overflowed though its cache was long enough.",
        )
        _close(logits, np.stack([subject.logits(beam)[:, position] for beam in beams], axis=1))
        # As in search, hypotheses change places, and at times both descend from one.
        parents = [1, 1] if position == 4 else [1, 0]
        state = state._replace(
            hypotheses=jax.tree.map(lambda x, p=parents: x[:, p], state.hypotheses)
        )
        targets = [
            [
                [*start[:position], *end[position:]]
                for start, end in zip(targets[parent], own, strict=True)
            ]
            for parent, own in zip(parents, targets, strict=True)
        ]


def a_later_token_changes_no_earlier_logit(subject: Subject) -> None:
    before, after = (
        subject.logits(unpacked([[2, END]], [[2, 3, word, 4, END]]))[0] for word in (2, 3)
    )
    rounding = 1e-6
    _close(before[:3], after[:3], rtol=0, atol=rounding)
    is_heard = bool(np.abs(before[3] - after[3]).max() > rounding)
    _equal(is_heard, True, "The token changed no later logit either.")


def padding_packing_and_other_sentences_change_nothing(subject: Subject) -> None:
    sources, targets = sentences(0, [3, 7, 4, 9, 5, 6]), sentences(1, [8, 2, 5, 3, 7, 4])
    batch = packed(sources, targets)
    logits = subject.logits(batch)
    by_length = {
        int(np.sum(segments == segment)): logits[row][segments == segment]
        for row, segments in enumerate(np.asarray(batch.target.segments))
        for segment in set(segments) - {0}
    }
    for source, target in zip(sources, targets, strict=True):
        alone = subject.logits(unpacked([source], [target]))[0, : len(target)]
        _close(by_length[len(target)], alone)


def a_row_of_only_padding_gives_no_nan(subject: Subject) -> None:
    _equal(np.isfinite(subject.logits(unpacked([[2, END]], [[3, END]]))).all(), True)


def beam_1_is_greedy(subject: Subject, devices: int = 1) -> None:
    sources, expected = sentences(0, [2, 5, 3, 7, 4, 6]), []
    for source in sources:
        target: list[int] = []
        while END not in target:
            logits = subject.logits(unpacked([source], [[*target, END]]))[0, len(target)]
            is_full = len(target) == len(source) + 2
            allowed = [END] if is_full else [*WORDS, END] if target else [*WORDS]
            target.append(allowed[logits[allowed].argmax()])
        expected.append(target)
    _equal(subject.search(sources, devices, beam=1, extra_length=3), expected)


def a_wide_beam_finds_what_brute_force_finds(subject: Subject) -> None:
    sources = sentences(0, [4, 6, 9])
    every = [[*words, END] for n in (1, 2, 3) for words in itertools.product(WORDS, repeat=n)]
    totals = np.zeros((len(sources), len(every)))
    for (i, source), start in itertools.product(enumerate(sources), range(0, len(every), ROWS)):
        some = every[start : start + ROWS]
        log_probs = np.asarray(jax.nn.log_softmax(subject.logits(unpacked([source] * ROWS, some))))
        for row, ids in enumerate(some):
            totals[i, start + row] = log_probs[row, range(len(ids)), ids].sum()
    for alpha in 0.0, 0.6, 5.0:
        scores = totals / np.array([((5 + len(ids)) / 6) ** alpha for ids in every])
        found = subject.search(sources, beam=36, max_length=4, length_penalty=alpha)
        _close(
            [row[every.index(list(ids))] for row, ids in zip(scores, found, strict=True)],
            scores.max(axis=1),
        )


def devices_and_accumulation_give_the_update_of_one(subject: Subject, devices: int = 2) -> None:
    count = min(devices, len(local_devices()))
    split, whole = subject.trained(count, 3, rematerialises=True), subject.trained(1, 1)
    jax.tree.map(functools.partial(_close, rtol=2e-5, atol=2e-5), split, whole)


class _Broken(Exception):
    pass


def a_resumed_run_ends_with_the_very_bits(subject: Subject, devices: int = 1) -> None:
    corpus = {"train": "demo", "valid": None, "test": None, "source": "en", "target": "zh"}
    sizes = {"vocab_size": 600, "max_pairs": 200, "valid_size": 4, "test_size": 0, "columns": None}
    length = {"steps": 9, "batch_tokens": 128, "eval_every": 4, "checkpoint_every": 3}
    config = subject.config.override({"data": corpus | sizes, "train": length | {"patience": 0}})

    def break_off(event: Event) -> None:
        if "valid_loss" in event.metrics:
            raise _Broken

    with tempfile.TemporaryDirectory() as scratch, messages.silenced():
        whole, broken = (Workdir(Path(scratch, name)) for name in ("whole", "broken"))
        train_to_end(config, whole, devices)
        with contextlib.suppress(_Broken):
            train_to_end(config, broken, devices, callbacks=[break_off])
        train_to_end(config, broken, devices)
        jax.tree.map(_equal, read_model(broken, "last")[2], read_model(whole, "last")[2])


def every_custom_setting_has_an_effect(subject: Subject) -> None:
    values = dotted(subject.config)
    for name, value in values.items():
        if name in chosen_defaults(values) and not isinstance(value, str):
            others = [not value] if isinstance(value, bool) else [value + 1, 2 * value, 1, 0]
            changes = (_changes_the_loss(subject, name, x) for x in others if x != value)
            _equal(any(changes), True, f"{name} has no effect.")


def _changes_the_loss(subject: Subject, name: str, value: Any) -> bool:
    with contextlib.suppress(UserError):  # The plug-in refuses that value.
        other = Subject(subject.config.override({name: value}))
        return bool(other.trained(1, 1)[0][-1].loss_sum != subject.trained(1, 1)[0][-1].loss_sum)
    return False


CHECKS: tuple[Callable[[Subject], None], ...] = (
    steps_give_the_logits_of_the_full_pass,
    a_later_token_changes_no_earlier_logit,
    padding_packing_and_other_sentences_change_nothing,
    a_row_of_only_padding_gives_no_nan,
    beam_1_is_greedy,
    a_wide_beam_finds_what_brute_force_finds,
    devices_and_accumulation_give_the_update_of_one,
    a_resumed_run_ends_with_the_very_bits,
    every_custom_setting_has_an_effect,
)


def check_contract(config: Config) -> None:
    """Runs every check on a small model with the variants and plug-ins of `config`.

    Raises an AssertionError that names all the checks that fail.
    """
    local_devices()
    subject, failures = Subject(config), []
    for check in CHECKS:
        claim = check.__name__.replace("_", " ")
        try:
            with computing(), jax.default_matmul_precision("float32"):
                check(subject)
            messages.say(f"ok      {claim}")
        except AssertionError as error:
            messages.say(f"FAILED  {claim}")
            failures.append(f"Not true: {claim}.\n{str(error).strip()[:600]}")
    if failures:
        raise AssertionError("\n\n".join(failures))
