"""Which trial a worker takes next. It holds a trial by that trial's lock in the store."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from tx.sweeps.likeness import model_key, step_key
from tx.sweeps.plan import Plan, wanted
from tx.sweeps.record import Record
from tx.sweeps.results import ENDED, Trial
from tx.sweeps.store import Store


class Claim(NamedTuple):
    trial: Trial
    twins: list[Trial]  # Those that differ from it only in how they decode, and have ended.
    check_lock: Callable[[], object]
    release: contextlib.ExitStack


def unended(plan: Plan, record: Record) -> Iterator[Trial]:
    return (t for t in wanted(plan, list(record.trials.values())) if t.state not in ENDED)


def claim(
    plan: Plan, store: Store, passed_over: Container[str], like: Trial | None = None
) -> Claim | None:
    """Locks the first trial that is free, and marks it as running.

    Args:
        plan: It gives the trials in order.
        store: It holds their record and their locks.
        passed_over: The names of trials not to take.
        like: If it is given, only a trial that can train with this one is taken.
    """
    with store.locked() as record:
        by_model = collections.defaultdict(list)
        for trial in record.trials.values():
            by_model[model_key(trial)].append(trial)
        skipped, liked_key = [], like and step_key(like, plan.config)
        for trial in _candidates(plan, record, like):
            twins = [twin for twin in by_model[model_key(trial)] if twin.name != trial.name]
            is_unlike = like and step_key(trial, plan.config) != liked_key
            if is_unlike or trial.name in passed_over or _is_any_taken(store, twins):
                skipped.append(trial)
                continue
            with contextlib.ExitStack() as stack:
                if check_lock := stack.enter_context(store.lock(trial.name, wait=False)):
                    # Points are numbered, and drawn, in the order that they enter the record.
                    record.trials |= {each.name: each for each in skipped}
                    record.trials[trial.name] = dataclasses.replace(trial, state="running")
                    store.write(record)
                    ended = [twin for twin in twins if twin.state in ENDED]
                    return Claim(trial, ended, check_lock, stack.pop_all())
    return None


def _candidates(plan: Plan, record: Record, like: Trial | None) -> Iterable[Trial]:
    """A search looks no further ahead than it must, since later draws know more results."""
    trials = unended(plan, record)
    if not (like and plan.ranges):
        return trials
    entered = sum(trial.state not in ENDED for trial in record.trials.values())
    return itertools.islice(trials, entered + plan.grid_size * len(plan.seeds))


def _is_any_taken(store: Store, trials: Iterable[Trial]) -> bool:
    for trial in (trial for trial in trials if trial.state == "running"):
        with store.lock(trial.name, wait=False) as is_free:
            if not is_free:
                return True
    return False
