"""What a run takes over from the workdir that `train.init_from` names, which is only read."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from tx.config import SETTINGS, Config, flatten, held
from tx.config.languages import same_language
from tx.config.sections import DataConfig
from tx.config.setting import shown
from tx.data.corpus import read_pairs, stated_languages
from tx.data.identification import contradicts, in_script_of
from tx.data.imported_vocabulary import ImportedVocabulary
from tx.errors import UserError
from tx.runtime.messages import silenced, warn
from tx.storage.workdir import Workdir

_FREE = "model.dropout", "model.word_vectors"
_LANGUAGES = "data.source", "data.target"
_SAMPLE = 200  # Pairs, for telling their languages.
_Direction = Sequence[str | None]  # The source's language, and the target's.


def source_of(config: Config) -> Workdir | None:
    if not config.train.init_from:
        return None
    source = Workdir(config.train.init_from)
    if not source.holds_run() or not source.checkpoint_steps():
        raise UserError(
            f"`train.init_from`={source.name} holds no model. Give the workdir of a run, of a "
            "sweep's trial, or one that tx import has made."
        )
    return source


def inherited(asked: Config) -> dict[str, Any]:
    """The source's shape, and its languages and limits wherever no others were given."""
    if not (source := source_of(asked)):
        return {}
    parent = source.read_config()
    own, theirs = flatten(asked), held(parent)
    fixed = {name: value for name, value in theirs.items() if is_shape(name)}
    for name in asked._given & fixed.keys():
        if own[name] != fixed[name]:
            raise UserError(
                f"{source.name} has `{name}`={shown(fixed[name])}, and fine-tuning keeps its shape "
                f"and vocabulary. Leave out `{name}`={shown(own[name])}."
            )
    languages = _open_languages(asked, parent.data)
    for name in _LANGUAGES:
        language = languages.get(name, own[name])
        is_known = theirs[name] and (language or name in languages)
        if is_known and not _alike([language], [theirs[name]]):
            has_prefix = isinstance(source.read_vocabulary(), ImportedVocabulary)
            advice = (
                " A task prefix or language token stays as it is: for another, run tx import anew."
            )
            warn(
                f"{source.name} has `{name}`={theirs[name]}, and this run has "
                f"{language or 'another language'}.{advice * has_prefix}"
            )
    usual = (name for name in theirs if is_inherited(name) and name not in asked._given)
    return {name: theirs[name] for name in usual} | languages


def with_inherited_languages(asked: Config) -> Config:
    """All of the source that bears on how the corpus is read."""
    source = source_of(asked)
    return asked.override(_open_languages(asked, source.read_config().data)) if source else asked


def _open_languages(asked: Config, parent: DataConfig) -> dict[str, str | None]:
    """Those that were not given: the parent's, unless the corpus is in others."""
    own, theirs = (asked.data.source, asked.data.target), (parent.source, parent.target)
    is_open = [
        own[side] is None and name not in asked._given for side, name in enumerate(_LANGUAGES)
    ]
    found = _corpus_languages(asked.data, theirs) if any(is_open) and asked.data.train else theirs
    return dict(itertools.compress(zip(_LANGUAGES, found, strict=True), is_open))


def _corpus_languages(data: DataConfig, parents: _Direction) -> _Direction:
    """As the files name them, and so turned that a language keeps the side that it has had."""
    own = data.source, data.target
    assumed = dataclasses.replace(data, source=own[0] or parents[0], target=own[1] or parents[1])
    if stated := stated_languages(data.train[0], assumed):
        named = max(stated, stated[::-1], key=lambda way: (_alike(way, own), _alike(way, parents)))
        return tuple(p if _alike([p], [n]) else n for p, n in zip(parents, named, strict=True))
    try:
        with silenced():
            sides = list(zip(*itertools.islice(read_pairs(data.train, data), _SAMPLE), strict=True))
    except UserError:  # It may take the parent's languages to choose the columns.
        return parents
    ways = (
        [_if_in(*each) for each in zip(parents, way, strict=True)] for way in (sides, sides[::-1])
    )
    kept = min(ways, key=lambda way: way.count(None))
    return [None if _alike([p], [other]) else p for p, other in zip(kept, own[::-1], strict=True)]


def _if_in(language: str | None, texts: Sequence[str]) -> str | None:
    """The language, unless the texts are in another script or plainly in another language."""
    is_other = language and (in_script_of(language, texts) is False or contradicts(language, texts))
    return None if is_other else language


def _alike(first: _Direction, second: _Direction) -> int:
    """On how many sides they have the same language."""
    return sum(bool(a and b and same_language(a, b)) for a, b in zip(first, second, strict=True))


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
