"""What may and may not change between the starts of one run."""

from tx.config import Config, flatten
from tx.errors import UserError
from tx.presets import preset
from tx.workdir import Origin

# The corpus's path and layout may change, because the pairs themselves are compared.
_MAY_CHANGE = (
    "data.train",
    "data.valid",
    "data.test",
    "data.columns",
    "data.encoding",
    "train.steps",
    "train.epochs",
    "train.patience",
    "train.log_every",
    "train.eval_every",
    "train.checkpoint_every",
    "train.accumulation",
    "train.rematerialise",
)


def resumed_config(stored: Config, origin: Origin, asked: Config) -> Config:
    """The workdir's settings, with those changes in `asked` that a run can take."""
    now, wanted = flatten(stored), flatten(asked)
    # What the run's own preset says today was not given by the user, and may have moved since.
    is_same_preset = asked._preset is not None and asked._preset == origin["preset"]
    implied = flatten(preset(asked._preset)) if asked._preset and is_same_preset else {}
    changes = {}
    for name, value in wanted.items():
        is_given = name in asked._given or name not in implied or value != implied[name]
        if not is_given or value in (now[name], origin["asked"].get(name, now[name])):
            continue
        if name not in _MAY_CHANGE and not name.startswith("decode."):
            source = (
                "" if name in asked._given or not asked._preset else f" (--preset={asked._preset})"
            )
            raise UserError(
                f"This run has --{name}={origin['asked'].get(name, now[name])}, and cannot go on "
                f"with {value}{source}. Leave that out to resume, or give a new --workdir."
            )
        changes[name] = value
    return stored.override(changes)


def check_same_corpus(origin: Origin, contents: dict[str, str]) -> None:
    for split, content in contents.items():
        if content != origin["corpus"][split]:
            other = ", score others with tx evaluate," if split == "test" else ""
            raise UserError(
                f"The corpus has changed: --data.{split} had {origin['corpus'][split]}, and now "
                f"has {content}.\nResume with the same pairs{other} or give a new --workdir."
            )
