"""What training and resuming rely on in a schedule."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from tx.config import registered
from tx.contract.claims import is_same, require
from tx.contract.subject import Subject

Moment = tuple[int, int, int]  # A schedule's arguments: step, total_steps and warmup_steps.


def factors(subject: Subject, moments: Iterable[Moment] | None = None) -> dict[Moment, float]:
    """By default, over runs from one step to a million, and over the config's own."""
    schedule = registered("schedule", subject.config.optimizer.schedule, subject.config)
    found = {}
    for moment in moments or _moments(subject):
        try:
            found[moment] = float(schedule(*moment))
        except Exception as error:
            error.add_note(f"This was {_named(moment)}.")
            raise
    return found


def a_schedule_is_a_finite_factor_from_0_up(subject: Subject) -> None:
    found = factors(subject)
    for moment, factor in found.items():
        require(
            0 <= factor < math.inf,
            f"The schedule gives {factor} {_named(moment)}. Steps count from 1 to total_steps, "
            "and a run may end inside its warm-up.",
        )
    require(any(found.values()), "The schedule is 0 at every step, so nothing would be learnt.")


def a_schedule_gives_the_same_factor_when_asked_again(subject: Subject) -> None:
    first = factors(subject)
    for moment, again in factors(subject, reversed(first)).items():
        require(
            is_same(again, first[moment]),
            f"The schedule gives {first[moment]} and then {again} {_named(moment)}. tx asks for a "
            "step more than once and ahead of time, and a resumed run starts in the middle. So "
            "the factor must follow from the arguments alone.",
        )


def _moments(subject: Subject) -> list[Moment]:
    own_steps, own_warmup = subject.asked.train.steps, subject.asked.optimizer.warmup_steps
    runs = [*itertools.product([1, 2, 3, 10, 100], [1, 10]), (10**6, 4000)]
    runs.append((own_steps or 10_000, max(own_warmup, 1)))
    moments = []
    for total, warmup in runs:
        steps = {*np.linspace(1, total, 200).astype(int).tolist()}
        steps |= {edge + near for edge in (1, warmup, total) for near in range(-2, 3)}
        moments += [(step, total, warmup) for step in sorted(steps) if 1 <= step <= total]
    return moments


def _named(moment: Moment) -> str:
    return "at step {} of {}, with warmup_steps={}".format(*moment)
