"""What may and may not change between the starts of one run."""

from typing import Any

from tx.config import Config, flatten
from tx.config.presets import usual_settings
from tx.errors import UserError
from tx.storage.workdir import Origin
from tx.training.fine_tuning import is_inherited

# The corpus's path and layout may change, because the pairs themselves are compared.
CORPUS_PLACE = "data.train", "data.valid", "data.test", "data.columns", "data.encoding"
_MAY_CHANGE = (
    *CORPUS_PLACE,
    "train.steps",
    "train.epochs",
    "train.patience",
    "train.log_every",
    "train.eval_every",
    "train.checkpoint_every",
    "train.accumulation",
    "train.rematerialise",
)


def given_settings(asked: Config, first_preset: str | None) -> dict[str, Any]:
    """All but the values of the preset that the work began with, which may have moved since."""
    is_same = asked._preset == first_preset
    implied = usual_settings(first_preset, asked) if first_preset and is_same else {}
    return {
        name: value
        for name, value in flatten(asked).items()
        if name in asked._given or name not in implied or value != implied[name]
    }


def resumed_config(stored: Config, origin: Origin, asked: Config) -> Config:
    """The workdir's settings, with those changes in `asked` that a run can take."""
    now, changes = flatten(stored), {}
    for name, value in given_settings(asked, origin["preset"]).items():
        if value in (now[name], origin["asked"].get(name, now[name])):
            continue
        if stored.train.init_from and is_inherited(name) and name not in asked._given:
            continue
        if name not in _MAY_CHANGE and not name.startswith("decode."):
            source = (
                "" if name in asked._given or not asked._preset else f" (`preset`={asked._preset})"
            )
            raise UserError(
                f"This run has `{name}`={origin['asked'].get(name, now[name])}, and cannot go on "
                f"with {value}{source}. Leave that out to resume, or give a new `workdir`."
            )
        changes[name] = value
    return stored.override(changes)


def check_same_corpus(first: dict[str, str], contents: dict[str, str]) -> None:
    for split, content in contents.items():
        if content != first[split]:
            other = ", score others with tx evaluate," if split == "test" else ""
            raise UserError(
                f"The corpus has changed: `data.{split}` had {first[split]}, and now "
                f"has {content}.\nResume with the same pairs{other} or give a new `workdir`."
            )
