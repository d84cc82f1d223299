"""What a run takes over from the workdir that `train.init_from` names, which is only read."""

from typing import Any

from tx.config import SETTINGS, Config, flatten, held
from tx.errors import UserError
from tx.languages import same_language
from tx.messages import warn
from tx.tables import shown
from tx.workdir import Workdir

_FREE = "model.dropout", "model.word_vectors"
_LANGUAGES = "data.source", "data.target"


def source_of(config: Config) -> Workdir | None:
    if not config.train.init_from:
        return None
    source = Workdir(config.train.init_from)
    if not source.holds_run() or not source.checkpoint_steps():
        raise UserError(
            f"--train.init_from={source.name} holds no model. Give the workdir of a run, of a "
            "sweep's trial, or one that tx import has made."
        )
    return source


def inherited(asked: Config) -> dict[str, Any]:
    """The source's shape, and its languages and limits wherever no others were given."""
    if not (source := source_of(asked)):
        return {}
    own, theirs = flatten(asked), held(source.read_config())
    fixed = {name: value for name, value in theirs.items() if is_shape(name)}
    for name in asked._given & fixed.keys():
        if own[name] != fixed[name]:
            raise UserError(
                f"{source.name} has --{name}={shown(fixed[name])}, and fine-tuning keeps its shape "
                f"and vocabulary. Leave out --{name}={shown(own[name])}."
            )
    for name in _LANGUAGES:
        if own[name] and theirs[name] and not same_language(own[name], theirs[name]):
            warn(
                f"{source.name} has --{name}={theirs[name]}, and this run has {own[name]}. A task "
                "prefix or language token stays as it is: for another, run tx import anew."
            )
    usual = [n for n in theirs if is_inherited(n)] + [n for n in _LANGUAGES if own[n] is None]
    return {name: theirs[name] for name in usual if name not in asked._given}


def with_inherited_languages(asked: Config) -> Config:
    """All of the source that bears on how the corpus is read."""
    if not (source := source_of(asked)):
        return asked
    own, theirs = flatten(asked), held(source.read_config())
    unset = (name for name in _LANGUAGES if own[name] is None and name not in asked._given)
    return asked.override({name: theirs[name] for name in unset})


def is_inherited(name: str) -> bool:
    """Whether a run that fine-tunes takes this setting from its source, unless it is given."""
    is_limit = name.startswith(("decode.", "data.max_length"))
    return is_shape(name) or (is_limit and name != "decode.extra_length")  # It suits one corpus.


def is_shape(name: str) -> bool:
    """A plug-in's setting goes with the choice that it belongs to."""
    owner = SETTINGS[name].owner
    return name == "data.vocab_size" or (
        (owner[0] if owner else name).startswith("model.") and name not in _FREE
    )
