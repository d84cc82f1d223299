"""Runs one trial in this process: trains, or resumes, and scores on the validation pairs."""

import traceback
from collections.abc import Callable
from typing import Any

from tx.config import Request
from tx.errors import UserError, WorkdirError
from tx.runtime.devices import local_devices
from tx.runtime.messages import warn
from tx.storage.progress import Validation
from tx.storage.workdir import Workdir
from tx.sweeps.plan import Plan
from tx.sweeps.results import FIGURES
from tx.training.callbacks import Event
from tx.training.launch import Options, train_to_end
from tx.translation.chosen_metrics import chosen_metrics
from tx.translation.evaluator import run_on, scores
from tx.translation.loading import load_with
from tx.translation.scored_pairs import stored_pairs


class _Pruned(Exception):
    pass


class _StorageFailed(Exception):
    """Carries its cause past the handlers of a trial's own faults."""


def run_trial(
    request: Request,
    path: str,
    devices: int | None,
    plan: Plan,
    should_prune: Callable[[Validation], bool],
) -> dict[str, Any]:
    """The fields of `Trial` that tell how it ended. Faults of the machine are raised instead."""

    def prune(event: Event) -> None:
        if "valid_loss" not in event.metrics or event.step == event.total_steps:
            return
        validation = Validation(
            event.step, event.metrics["valid_bleu"], event.metrics["valid_loss"]
        )
        try:
            is_pruned = should_prune(validation)
        except Exception as error:
            raise _StorageFailed from error
        if is_pruned:
            raise _Pruned(f"Its point was below the median by step {validation.step}.")

    folder, metrics = Workdir(path), [] if plan.objective in FIGURES else [plan.objective]
    local_devices(devices)  # Too many is a mistake of the launch, and not of this trial.
    try:
        config = train_to_end(
            request, folder, Options(devices, callbacks=[prune]), plan.corpus_format
        ).config
        pairs = stored_pairs(folder, config.data, "valid")
        outcome = run_on(pairs.pairs, load_with(config.decode, folder, None, devices))
        result = scores(pairs, outcome, chosen_metrics(metrics, config))
    except _StorageFailed as failure:
        raise failure.__cause__ or failure from None
    except _Pruned as stop:
        return {"state": "pruned", "reason": str(stop), "seconds": folder.read_seconds()}
    except (WorkdirError, OSError):
        raise
    except UserError as error:
        return {"state": "failed", "reason": str(error)}
    except Exception as error:
        warn(f"{path} crashed.\n{traceback.format_exc()}")
        return {"state": "failed", "reason": f"{type(error).__name__}: {error}"}
    figures = {name if name in FIGURES else "metric": result[name] for name in (*FIGURES, *metrics)}
    return {"state": "complete", "seconds": folder.read_seconds(), **figures}
