"""That a plug-in reads the settings that it declares. A sweep over a dead one measures nothing."""

import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from tx.config import dotted, flatten
from tx.config.parts import Part
from tx.config.registry import chosen_parts, part_named
from tx.config.setting import LARGEST_INT, Setting, shown
from tx.contract.claims import is_same, require
from tx.contract.loss_checks import token_losses
from tx.contract.metric_checks import added_metrics, scores
from tx.contract.optimizer_checks import RATES, descend, noise_for
from tx.contract.schedule_checks import factors
from tx.contract.subject import Subject
from tx.contract.toys import ROWS, sentences, unpacked
from tx.errors import UserError
from tx.models import init_params

_LIBRARIES = "flax", "optax"


def settings_to_vary(subject: Subject) -> list[Setting]:
    """Not text, for which tx can make up no other value; nor a callback's, which act elsewhere."""
    parts = chosen_parts(dotted(subject.config).items())
    parts |= {("metric", name): part_named("metric", name) for name in added_metrics()}
    return [
        setting
        for (kind, _), part in parts.items()
        for setting in part.custom.values()
        if kind != "callback" and setting.kind is not str and not _is_a_librarys(part, setting)
    ]


def every_custom_setting_has_an_effect(subject: Subject) -> None:
    faults = [_fault(subject, setting) for setting in settings_to_vary(subject)]
    require(not any(faults), "\n".join(filter(None, faults)))


def _fault(subject: Subject, setting: Setting) -> str | None:
    name, (kind, part) = setting.name, setting.owner or ("", "")
    value, refusals = flatten(subject.config)[name], {}
    others = {x: subject.override({name: x}) for x in _other_values(setting, value)}
    for probe in _probes(kind, part):
        usual = probe(subject)  # What this raises is a fault, and no refusal.
        for x in [x for x in others if x not in refusals]:
            try:
                if not is_same(probe(others[x]), usual):
                    return None
            except Exception as error:
                if not _is_refusal(error):
                    error.add_note(
                        f"This was with {name}={shown(x)}. To refuse a value, raise tx.UserError."
                    )
                    raise
                refusals[x] = error
    if not (tried := [shown(x) for x in others if x not in refusals]):
        return (
            f"The {kind} {part} refuses every other value of {name} that was tried, so none could "
            f"show an effect. The first refusal: {next(iter(refusals.values()))}"
        )
    return (
        f"{name} has no effect: the {kind} {part} gives the very same results with "
        f"{', '.join(tried)} as with {shown(value)}. Use it, or take it out of the signature."
    )


def _other_values(setting: Setting, value: Any) -> list[Any]:
    """The nearest first. The far ones bring a limit, or a late step, within a toy's reach."""
    if setting.kind is bool:
        values: list[Any] = [True, False]
    elif setting.kind is int:
        values = [2 * value, value + 1, 2, 1, 0] if value else [2, 1, 10]
    else:
        values = [value / 2, 2 * value, 0.5, 0.01, 0.0] if value else [0.1, 0.9, 10.0]
    return [x for x in dict.fromkeys(values) if x != value and abs(x) <= LARGEST_INT]


def _is_refusal(error: Exception) -> bool:
    """A `UserError` from the plug-in's own code. One from tx's tells of a fault in the plug-in."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, UserError) and not frame.f_globals["__name__"].startswith("tx.")


def _is_a_librarys(part: Part, setting: Setting) -> bool:
    """Nobody can mend those, and some rightly do nothing here, as RMSNorm's use_fast_variance."""
    declarer = getattr(part.value, "func", part.value)  # Of a `functools.partial`.
    if isinstance(declarer, type):
        field = setting.name.removeprefix("custom.")
        owners = (each for each in declarer.__mro__ if field in inspect.get_annotations(each))
        declarer = next(owners, declarer)
    return declarer.__module__.partition(".")[0] in _LIBRARIES


def _probes(kind: str, part: str) -> list[Callable[[Subject], Any]]:
    """Functions for all that a setting of this kind of part could change, the quickest first."""
    by_kind: dict[str, list[Callable[[Subject], Any]]] = {
        "optimizer": [_optimized, _optimized_wide],
        "schedule": [factors],
        "loss": [token_losses],
        "metric": [functools.partial(scores, name=part)],
        "objective": [_losses, _trained],
    }
    return by_kind.get(kind, [_losses, _first_weights, _trained, _decoded])


def _losses(subject: Subject) -> Any:
    return subject.learner.losses(subject.learner.batch)


def _first_weights(subject: Subject) -> Any:
    return init_params(subject.model, jax.random.key(0))


def _trained(subject: Subject) -> Any:
    return subject.learner.two_steps()


def _decoded(subject: Subject) -> Any:
    batch = unpacked(*(sentences(side, [5] * ROWS) for side in (0, 1)))
    state, logits = subject.init_state(batch, 1, 5), []
    for position in range(5):
        ids = np.asarray(batch.target.ids[:, position, None])
        latest, state = subject.step(state, ids, np.full(ROWS, position))
        logits.append(latest)
    return logits


def _optimized(subject: Subject, params: Any = None, steps: int = len(RATES)) -> Any:
    params = params or subject.params
    run = jax.jit(functools.partial(descend, subject.config))
    return run(params, noise_for(params, steps), RATES[:steps])


def _optimized_wide(subject: Subject) -> Any:
    """Some optimizers treat a large matrix in another way, as Adafactor does."""
    kernel = np.random.default_rng(0).standard_normal((256, 128), np.float32)
    return _optimized(subject, subject.params | {"encoder_wide": {"kernel": kernel}}, steps=4)
