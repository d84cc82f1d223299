"""One trial as a job: it trains, resumes or takes a twin's model, and scores it on validation."""

import functools
import time
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from tx.config import Config, Request
from tx.errors import UserError, WorkdirError
from tx.runtime.devices import computing, local_devices
from tx.runtime.messages import say, warn, warnings_about
from tx.storage.workdir import Workdir
from tx.sweeps.plan import Plan
from tx.sweeps.results import FIGURES, Trial
from tx.sweeps.twins import copy_model
from tx.training.announcements import saved_step
from tx.training.callbacks import Event
from tx.training.interrupts import Interrupts
from tx.training.jobs import Aside, Halt, Job
from tx.training.launch import Options, check_trainable, training
from tx.translation.chosen_metrics import chosen_metrics
from tx.translation.loading import load_with
from tx.translation.outcomes import mean_scores, run_on_sets, scores
from tx.translation.scored_pairs import stored_sets


class Setup(NamedTuple):
    """What a trial gets from its sweep."""

    plan: Plan
    devices: int | None
    interrupts: Interrupts
    should_prune: Callable[[dict[str, Any]], bool]  # Given a line of the log.
    twins: list[tuple[Trial, Workdir]]  # Ended trials that differ only in how they decode.


class _Pruned(Exception):
    pass


class _StorageFailed(Exception):
    """Carries its cause past the handlers of a trial's own faults."""


def run_trial(request: Request, folder: Workdir, setup: Setup) -> Job[dict[str, Any]]:
    """The fields of `Trial` that tell how it ended. Faults of the machine are raised instead."""

    def prune(event: Event) -> None:
        if "valid_loss" not in event.metrics or event.step == event.total_steps:
            return
        try:
            is_pruned = setup.should_prune({"step": event.step, **event.metrics})
        except Exception as error:
            raise _StorageFailed from error
        if is_pruned:
            raise _Pruned(f"Its point was below the median by step {event.step}.")

    plan, started = setup.plan, time.monotonic()
    local_devices(setup.devices)  # Too many is a mistake of the launch, and not of this trial.
    try:
        with computing():
            check_trainable(folder)
            if not (config := _from_a_twin(request, folder, setup)):
                if fate := _fate_of_twins(setup):
                    return fate
                options = Options(setup.devices, callbacks=[prune], varied=plan.space)
                job = training(
                    request, folder, options, setup.interrupts, started, plan.corpus_format
                )
                config = (yield from job).config
            figures = yield Aside(functools.partial(_figures, config, folder, setup))
    except (KeyboardInterrupt, SystemExit, Halt):
        if step := saved_step(folder):
            say(f"Trial {folder.path.name} is saved at step {step}.")
        raise
    except _StorageFailed as failure:
        raise failure.__cause__ or failure from None
    except _Pruned as stop:
        return {"state": "pruned", "reason": str(stop), "seconds": folder.read_seconds()}
    except (WorkdirError, OSError):
        raise
    except UserError as error:
        return {"state": "failed", "reason": str(error)}
    except Exception as error:
        warn(f"{folder.name} crashed.\n{traceback.format_exc()}")
        return {"state": "failed", "reason": f"{type(error).__name__}: {error}"}
    return {"state": "complete", "seconds": folder.read_seconds(), **figures}


def _from_a_twin(request: Request, folder: Workdir, setup: Setup) -> Config | None:
    """The run's settings, if the folder now holds a twin's model."""
    for twin, source in setup.twins:
        if config := copy_model(source, request, folder, setup.plan.corpus_format):
            say(f"Trial {folder.path.name} shares the model of trial {twin.name}.")
            return config
    return None


def _fate_of_twins(setup: Setup) -> dict[str, Any] | None:
    """Training that was pruned or has diverged would only do so again."""
    for twin, _ in setup.twins:
        if twin.state == "pruned" or "is not finite at step" in twin.reason:
            cause = twin.reason.partition("\n")[0]
            return {"state": twin.state, "reason": f"As trial {twin.name}: {cause}"}
    return None


def _figures(config: Config, folder: Workdir, setup: Setup) -> dict[str, float]:
    metrics = [] if setup.plan.objective in FIGURES else [setup.plan.objective]
    sets, chosen = stored_sets(folder, config.data, "valid"), chosen_metrics(metrics, config)
    with warnings_about(f"Trial {folder.path.name}"):
        outcomes = run_on_sets(sets, load_with(config.decode, folder, None, setup.devices))
    result = mean_scores(scores(*each, chosen) for each in zip(sets, outcomes, strict=True))
    return {name if name in FIGURES else "metric": result[name] for name in (*FIGURES, *metrics)}
