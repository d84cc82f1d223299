"""Runs one trial in this process: trains, or resumes, and scores on the validation pairs."""

import traceback
from collections.abc import Callable
from typing import Any

from tx.config import Config
from tx.errors import UserError, WorkdirError
from tx.evaluator import run_on, scores
from tx.messages import say
from tx.progress import Validation
from tx.scored_pairs import stored_pairs
from tx.training.launch import train_to_end
from tx.workdir import Workdir


class _Stopped(Exception):
    """Carries a pruning, or a failure of the storage, past the handlers of a trial's own faults."""


def run_trial(
    config: Config, path: str, devices: int | None, should_prune: Callable[[Validation], bool]
) -> dict[str, Any]:
    """The fields of `Trial` that tell how it ended. Faults of the machine are raised instead."""

    def watch(validation: Validation) -> None:
        try:
            is_pruned = should_prune(validation)
        except Exception as error:
            raise _Stopped from error
        if is_pruned:
            raise _Stopped(f"Below the median at step {validation.step}.")

    folder = Workdir(path)
    try:
        train_to_end(config, folder, devices, watch=watch)
        pairs = stored_pairs(folder, config.data, "valid")
        result = scores(pairs, run_on(pairs, folder, config, devices=devices))
    except _Stopped as stop:
        if stop.__cause__:
            raise stop.__cause__ from None
        return {"state": "pruned", "reason": str(stop), "seconds": folder.read_seconds()}
    except (WorkdirError, OSError):
        raise
    except UserError as error:
        return {"state": "failed", "reason": str(error)}
    except Exception as error:
        say(traceback.format_exc())
        return {"state": "failed", "reason": f"{type(error).__name__}: {error}"}
    figures = {"bleu": result["bleu"], "chrf": result["chrf"], "loss": result["loss"]}
    return {"state": "complete", "seconds": folder.read_seconds(), **figures}
