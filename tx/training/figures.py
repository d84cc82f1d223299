"""The names in a run's log: those that are tx's own, and so not a plug-in's to take."""

from collections.abc import Iterable

from tx.errors import UserError

_OWN = {
    *("step", "loss", "learning_rate", "target_tokens", "seconds", "gradient_norm"),
    *("valid_loss", "valid_bleu"),
}
_OWN_PREFIXES = "gradient_norm/", "weight_norm/", "update_norm/"


def check_names(names: Iterable[str], who: str) -> None:
    for name in names:
        if name in _OWN or name.startswith(_OWN_PREFIXES):
            raise UserError(f"{who} {name}, which tx logs itself. Give it another name.")
