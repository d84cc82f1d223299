"""What may and may not change between the starts of one run."""

from collections.abc import Iterable

from tx.config import Config, Request, flatten, known_settings, parse_settings
from tx.config.changes import PROVISIONAL, unlike_preset
from tx.config.config import dotted, from_values
from tx.config.presets import FITTED_TO_MODEL, PRESETS
from tx.config.sizes import SIZED
from tx.errors import UserError
from tx.storage.workdir import Origin
from tx.training.restating import asked_again, binding_values

# Of the presets' values in the releases that did not record what was given, those that have moved.
_EARLIER_VALUES = {
    "multi30k": {
        "model.d_model": 128,
        "model.d_ff": 256,
        "model.dropout": 0.22,
        "optimizer.weight_decay": 0.2,
        "train.epochs": 24.0,
        "train.consistency": 0.0,
    }
}


def resumed_config(stored: Config, origin: Origin, asked: Config | Request) -> Config:
    """The workdir's settings, with those changes in `asked` that a run can take."""
    first_asked = from_values(dotted(stored) | parse_settings(origin["asked"]))
    first = Request(first_asked, origin["preset"], frozenset(_given_at_first(origin, first_asked)))
    request = asked_again(asked, first)
    now, at_first, changes = flatten(stored), flatten(first_asked), {}
    for name, value in binding_values(request, first.preset).items():
        setting, is_given = known_settings()[name], name in request.given
        is_news = _insists_on(name, request, first, bool(stored.train.init_from))
        if value == now[name] or (value == at_first[name] and not is_news):
            continue
        if stored.train.init_from and setting.inherited != "never" and not is_given:
            continue
        if not setting.may_change:
            source = "" if is_given or not request.preset else f" (`preset`={request.preset})"
            raise UserError(
                f"This run has `{name}`={now[name]}, and cannot go on with {value}{source}. "
                "Leave that out to resume, or give a new `workdir`."
            )
        changes[name] = value
    return stored.override(changes)


def _insists_on(name: str, request: Request, first: Request, fine_tunes: bool) -> bool:
    """Whether a setting that was left for tx to fit is now to have the very value in `request`."""
    if name in first.given:
        return False
    if fine_tunes:
        return name in FITTED_TO_MODEL and name in request.given
    was_sized = first.preset == "auto" and name in SIZED
    return was_sized and (name in request.given or request.preset != "auto")


def _given_at_first(origin: Origin, first: Config) -> Iterable[str]:
    """Earlier releases did not record it, so it is what departs from the preset as it was then."""
    if "given" in origin or origin["preset"] not in PRESETS:
        return origin.get("given", ())
    declared, fine_tunes = known_settings(), bool(first.train.init_from)
    values = dotted(first) | {PROVISIONAL: tuple(declared)}
    earlier = _EARLIER_VALUES.get(preset := origin["preset"] or "", {})
    moved = {name for name, value in earlier.items() if values[name] != value}
    return (
        name
        for name in unlike_preset(values, preset) - earlier.keys() | moved
        if not name.startswith("decode.")
        and not (fine_tunes and declared[name].inherited != "never")
    )


def check_same_corpus(first: dict[str, str], contents: dict[str, str]) -> None:
    for split, content in contents.items():
        if split != "mixture" and content != first[split]:
            other = ", score others with `tx.evaluate`," if split == "test" else ""
            raise UserError(
                f"The corpus has changed: `data.{split}` had {first[split]}, and now "
                f"has {content}.\nResume with the same pairs{other} or give a new `workdir`."
            )
    parts = [each.get("mixture", "plain pairs").split(", ") for each in (first, contents)]
    if contents and parts[0] != parts[1]:
        before, now = (
            ", ".join([x for x in a if x not in b] or a) for a, b in (parts, parts[::-1])
        )
        raise UserError(
            f"The corpora's options or their cleaning have changed. They gave {before}, and now "
            f"give {now}.\nResume with the same SPECs, or give a new `workdir`."
        )
