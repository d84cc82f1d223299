"""What a run takes over from the workdir that `train.init_from` names, which is only read."""

import dataclasses
import itertools
from collections.abc import Container, Sequence
from typing import Any

from tx.config import Config, Request, dotted, flatten, known_settings
from tx.config.directions import Direction, in_common
from tx.config.languages import same_language
from tx.config.sections import DataConfig
from tx.config.setting import shown
from tx.config.specs import parse_spec
from tx.data.corpus import read_pairs, stated_languages
from tx.data.identification import contradicts, in_script_of
from tx.data.imported_vocabulary import ImportedVocabulary
from tx.errors import UserError
from tx.runtime.messages import silenced, warn
from tx.storage.workdir import Workdir

_LANGUAGES = "data.source", "data.target"
_SAMPLE = 200  # Pairs, for telling their languages.


def source_of(config: Config) -> Workdir | None:
    if not config.train.init_from:
        return None
    source = Workdir(config.train.init_from)
    if not source.holds_run() or not source.checkpoint_steps():
        raise UserError(
            f"`train.init_from`={source.name} holds no model. Give the workdir of a run, of a "
            "sweep's trial, or one that `tx.import_model` has made."
        )
    return source


def inherited(asked: Request) -> dict[str, Any]:
    """The source's shape, and its languages and limits wherever no others were given."""
    if not (source := source_of(asked.config)):
        return {}
    parent = source.read_config()
    own, theirs, declared = flatten(asked.config), dotted(parent), known_settings()
    fixed = {name: value for name, value in theirs.items() if declared[name].inherited == "always"}
    given = set(asked.given)
    if not asked.config.train.provisional:  # A run's own settings, with what its corpus settled.
        given -= {"data.vocab_size", "train.new_rows"}
    if "train.new_rows" in given and asked.config.train.new_rows:
        raise UserError("tx counts `train.new_rows` itself. Leave it out, or give `data.grow`.")
    for name in given & fixed.keys():
        if own[name] != fixed[name]:
            raise UserError(
                f"{source.name} has `{name}`={shown(fixed[name])}, and fine-tuning keeps its shape "
                f"and builds on its vocabulary. Leave out `{name}`={shown(own[name])}."
            )
    languages = _open_languages(asked, source)
    _warn_of_other_languages(source, asked.config.override(languages).data, languages)
    usual = (
        name for name in theirs if declared[name].inherited != "never" and name not in asked.given
    )
    return {name: theirs[name] for name in usual} | fixed | languages


def _warn_of_other_languages(parent: Workdir, data: DataConfig, settled: Container[str]) -> None:
    """A model with tokens for its languages is made to take others."""
    if (vocabulary := parent.read_vocabulary()).languages:
        return
    has_prefix = isinstance(vocabulary, ImportedVocabulary)
    advice = (
        " A task prefix or language token stays as it is: for another, run `tx.import_model` anew."
    )
    corpora = [parse_spec(spec).applied_to(data) for spec in data.train] or [data]
    for side, then in _usual_direction(parent)._asdict().items():
        for now in dict.fromkeys(getattr(corpus, side) for corpus in corpora):
            if then and (not same_language(now, then) if now else f"data.{side}" in settled):
                warn(
                    f"{parent.name} has `data.{side}`={then}, and this run has "
                    f"{now or 'another language'}.{advice * has_prefix}"
                )


def with_inherited_languages(asked: Request) -> Request:
    """All of the source that bears on how the corpus is read."""
    source = source_of(asked.config)
    return asked.override(_open_languages(asked, source)) if source else asked


def _usual_direction(parent: Workdir) -> Direction:
    """Of several, only the languages that they all have."""
    return in_common(parent.read_directions())


def _open_languages(asked: Request, parent: Workdir) -> dict[str, str | None]:
    """Those that were not given: the parent's, unless the corpus is in others."""
    data = asked.config.data
    own, theirs = (data.source, data.target), _usual_direction(parent)
    is_open = [
        own[side] is None and name not in asked.given for side, name in enumerate(_LANGUAGES)
    ]
    found: Sequence[str | None] = theirs
    if any(is_open) and data.train:
        alone = (dataclasses.replace(data, train=(spec,)) for spec in data.train)
        is_exact = parent.read_vocabulary().is_many_to_many  # To NLLB, zho_Hant is not zh.
        sides = zip(*(_corpus_languages(each, theirs, is_exact) for each in alone), strict=True)
        # A language in which the corpora differ is left to each one's own name for it.
        found = [side[0] if len(set(filter(None, side))) < 2 else None for side in sides]
    return dict(itertools.compress(zip(_LANGUAGES, found, strict=True), is_open))


def _corpus_languages(data: DataConfig, parents: Direction, is_exact: bool) -> Sequence[str | None]:
    """As the files name them, and so turned that a language keeps the side that it has had."""
    own = Direction(data.source, data.target)
    assumed = dataclasses.replace(data, source=own[0] or parents[0], target=own[1] or parents[1])
    if stated := stated_languages(data.train[0], assumed, is_exact):
        ways = Direction(*stated), Direction(*stated).reverse
        named = max(ways, key=lambda way: (way.likeness(own), way.likeness(parents)))
        return [
            p if _alike(p, n) and not is_exact else n for p, n in zip(parents, named, strict=True)
        ]
    try:
        with silenced():
            sides = list(zip(*itertools.islice(read_pairs(data.train, data), _SAMPLE), strict=True))
    except UserError:  # It may take the parent's languages to choose the columns.
        return parents
    readings = (
        [_if_in(*each) for each in zip(parents, way, strict=True)] for way in (sides, sides[::-1])
    )
    kept = min(readings, key=lambda way: way.count(None))
    return [None if _alike(p, other) else p for p, other in zip(kept, own[::-1], strict=True)]


def _if_in(language: str | None, texts: Sequence[str]) -> str | None:
    """The language, unless the texts are in another script or plainly in another language."""
    is_other = language and (in_script_of(language, texts) is False or contradicts(language, texts))
    return None if is_other else language


def _alike(a: str | None, b: str | None) -> bool:
    return bool(a and b and same_language(a, b))
