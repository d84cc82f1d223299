"""The rule that stops a trial which has fallen behind."""

import statistics
from collections.abc import Iterable, Mapping

from tx.evaluation.metrics import merit
from tx.sweeps.record import Curve, Record
from tx.sweeps.results import Trial

_FEWEST_TO_COMPARE = 3  # Complete trials.


def curve(log: Iterable[Mapping[str, float]], figure: str) -> Curve:
    """One figure of the validations in a run's log, so that higher is better."""
    key = f"valid_{figure}"
    return {int(line["step"]): merit(figure, line[key]) for line in log if key in line}


def should_prune(record: Record, trial: Trial, so_far: Curve) -> bool:
    """Whether the trial's best so far is below the median of complete trials at its latest step.

    A point's seeds share the fate of the first that ends, or its mean would be of the lucky.
    """
    fates = {each.state for each in record.trials.values() if each.point == trial.point}
    if fates & {"complete", "pruned"}:
        return "complete" not in fates
    step = max(so_far)
    others = [other[step] for other in record.curves.values() if step in other]
    return len(others) >= _FEWEST_TO_COMPARE and max(so_far.values()) < statistics.median(others)
