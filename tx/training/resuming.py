"""What may and may not change between the starts of one run."""

from tx.config import Config, Request, flatten, known_settings, parse_settings
from tx.config.config import dotted, from_values
from tx.config.request import as_restated, stated_settings
from tx.config.setting import shown
from tx.errors import UserError
from tx.runtime.messages import warn
from tx.storage.workdir import Origin


def resumed_config(stored: Config, origin: Origin, asked: Config | Request) -> Config:
    """The workdir's settings, with those changes in `asked` that a run can take."""
    first_asked = from_values(dotted(stored) | parse_settings(origin["asked"]))
    first = Request(first_asked, origin["preset"], frozenset(origin.get("given", ())))
    request = as_restated(asked, first)
    now, at_first, changes = flatten(stored), flatten(first_asked), {}
    for name, value in stated_settings(request, first.preset).items():
        setting, is_given = known_settings()[name], name in request.given
        if value in (now[name], at_first[name]):
            continue
        if stored.train.init_from and setting.inherited != "never" and not is_given:
            continue
        if not setting.may_change:
            source = "" if is_given or not request.preset else f" (`preset`={request.preset})"
            raise UserError(
                f"This run has `{name}`={at_first[name]}, and cannot go on with {value}{source}. "
                "Leave that out to resume, or give a new `workdir`."
            )
        changes[name] = value
    if isinstance(asked, Config):
        _warn_of_kept_settings(first, request)
    return stored.override(changes)


def _warn_of_kept_settings(first: Request, asked: Request) -> None:
    """A plain `Config` does not tell whether a preset's value was left alone or chosen."""
    values, at_first = flatten(asked.config), flatten(first.config)
    kept = [name for name in sorted(first.given - asked.given) if values[name] != at_first[name]]
    if kept:
        listed = ", ".join(f"`{name}`={shown(at_first[name])}" for name in kept)
        warn(
            f"This run keeps its own {listed}, where the config has only its preset's values. To "
            "train with those, give a new `workdir`."
        )


def check_same_corpus(first: dict[str, str], contents: dict[str, str]) -> None:
    for split, content in contents.items():
        if content != first[split]:
            other = ", score others with `tx.evaluate`," if split == "test" else ""
            raise UserError(
                f"The corpus has changed: `data.{split}` had {first[split]}, and now "
                f"has {content}.\nResume with the same pairs{other} or give a new `workdir`."
            )
