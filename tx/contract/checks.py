"""The contract: each check is named after one thing that training, search or resuming rely on."""

import sys
import traceback
from collections.abc import Callable

import jax

from tx.config import Config
from tx.contract import (
    loss_checks,
    metric_checks,
    model_checks,
    optimizer_checks,
    run_checks,
    schedule_checks,
    search_checks,
    setting_checks,
)
from tx.contract.claims import Unmet
from tx.contract.subject import Subject
from tx.errors import UserError, spelled
from tx.runtime import messages
from tx.runtime.devices import computing, local_devices

Check = Callable[[Subject], None]

_NOT_THE_AUTHORS = {"tx", "jax", "flax", "optax", "numpy", *sys.stdlib_module_names}

# Each check with what a config must have for it to apply: a kind of plug-in, or a setting to vary.
CHECKS: dict[Check, str | None] = {
    model_checks.steps_give_the_logits_of_the_full_pass: None,
    model_checks.a_later_token_changes_no_earlier_logit: None,
    model_checks.the_source_and_the_last_token_change_the_logits: None,
    model_checks.padding_packing_and_other_sentences_change_nothing: None,
    model_checks.a_row_of_only_padding_gives_no_nan: None,
    search_checks.beam_1_is_greedy: None,
    search_checks.a_wide_beam_finds_what_brute_force_finds: None,
    loss_checks.a_loss_is_of_each_token_by_itself: "loss",
    loss_checks.a_loss_is_finite_and_favours_the_label: "loss",
    loss_checks.the_objective_and_what_is_sown_ignore_padding: None,
    loss_checks.an_empty_row_gives_a_finite_loss_and_gradient: None,
    loss_checks.dropout_is_new_for_each_step_row_and_seed: None,
    loss_checks.devices_and_accumulation_give_the_update_of_one: None,
    optimizer_checks.an_optimizer_moves_the_weights_against_the_gradient: "optimizer",
    optimizer_checks.an_optimizer_follows_the_learning_rate: "optimizer",
    optimizer_checks.an_optimizer_gives_one_update_under_jit_vmap_and_several_devices: "optimizer",
    schedule_checks.a_schedule_is_a_finite_factor_from_0_up: "schedule",
    schedule_checks.a_schedule_gives_the_same_factor_when_asked_again: "schedule",
    metric_checks.a_metric_gives_a_number_and_the_same_again: "metric",
    metric_checks.a_metric_ranks_no_garbage_above_the_references: "metric",
    run_checks.a_resumed_run_ends_with_the_very_bits: None,
    run_checks.what_a_callback_returns_can_be_logged: "callback",
    setting_checks.every_custom_setting_has_an_effect: "setting",
}


def check_contract(config: Config) -> None:
    """Tests that the plug-ins which a config chooses can be trained, searched and resumed.

    It builds a small copy of the model with random weights, runs the checks that apply, and prints
    a line for each. That takes about a minute. docs/plugins.md lists the checks.

    Every registered metric is checked too, since no config names one. The callbacks in
    `train.callbacks` are really called, on one toy run in a temporary folder: leave out any whose
    effects you do not want. For a plug-in's objective, the config's corpus is read, so that the
    model has the run's true vocabulary.

    Args:
        config: Settings that choose the parts to check. With `train.init_from`, the model is of
            that workdir's kind, but small and with random weights like any other.

    Raises:
        AssertionError: If a check fails. It names each one that does, and says what is wrong. If
            a plug-in has raised exceptions, its `__cause__` is a group of them, with tracebacks.
        tx.UserError: If `train.init_from` or a corpus that is needed cannot be read.

    Example:
        >>> tx.register("optimizer", "lion", optax.lion)
        >>> tx.check_contract(tx.preset("demo").override({"optimizer.name": "lion"}))
    """
    if not isinstance(config, Config):
        raise UserError('tx.check_contract takes settings: tx.check_contract(tx.preset("demo")).')
    local_devices()
    subject = Subject(config)
    failures: dict[str, list[str]] = {}  # One fault may fail many checks, and is told once.
    crashes = []
    for check in _checks_for(subject):
        claim = check.__name__.replace("_", " ")
        try:
            with computing(), jax.default_matmul_precision("float32"):
                check(subject)
        except Exception as error:
            messages.say(f"FAILED  {claim}")
            reason = spelled(str(error)) if isinstance(error, Unmet) else _crash(error)
            if reason not in failures and not isinstance(error, Unmet):
                crashes.append(error)
            failures.setdefault(reason, []).append(f"Not true: {claim}.")
        else:
            messages.say(f"ok      {claim}")
    if failures:
        report = "\n\n".join("\n".join([*claims, reason]) for reason, claims in failures.items())
        cause = ExceptionGroup("Raised during the checks", crashes) if crashes else None
        raise AssertionError(report) from cause


def _checks_for(subject: Subject) -> list[Check]:
    present = {None, *subject.plugins}
    present |= {"metric"} if metric_checks.added_metrics() else set()
    present |= {"setting"} if setting_checks.settings_to_vary(subject) else set()
    return [check for check, kind in CHECKS.items() if kind in present]


def _crash(error: Exception) -> str:
    """The exception, with the last line outside tx and the libraries that it passed through."""
    lines = [f"{type(error).__name__}: {error}"[:600], *getattr(error, "__notes__", ())]
    places = [
        f"Raised through {frame.f_code.co_filename}, line {number}."
        for frame, number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_AUTHORS
    ]
    return "\n".join(
        line for line in [*lines, *places[-1:]] if "JAX_TRACEBACK_FILTERING" not in line
    )
