"""The figures in a run's log: which names are tx's own, and how a person reads them."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from tx.errors import UserError
from tx.evaluation.metrics import title
from tx.pictures.tables import with_spread

Figures = Mapping[str, float]

_OWN = {
    *("step", "loss", "learning_rate", "target_tokens", "seconds", "gradient_norm"),
    *("valid_loss", "valid_bleu"),
}
_OWN_PREFIXES = "gradient_norm/", "weight_norm/", "update_norm/"


def check_names(names: Iterable[str], who: str, taken: Container[str] = ()) -> None:
    for name in names:
        if name in _OWN or name in taken or name.startswith(_OWN_PREFIXES):
            raise UserError(f"{who} {name}, which tx logs itself. Give it another name.")


def described(metric: str, value: float) -> str:
    return f"{title(metric)} {with_spread(value, None, metric)}"


def describe_validation(figures: Figures) -> str:
    """The means, and then a line for each of several sets."""
    by_set = defaultdict(list)
    for key, value in figures.items():
        metric, _, name = key.removeprefix("valid_").partition("/")
        by_set[name].append(described(metric, value))
    lines = (f"  {name}: " * bool(name) + ", ".join(own) for name, own in by_set.items())
    return "validation " + "\n".join(lines)
