"""Where a translator's weights come from: all that its workdir holds besides the model.

A translator needs this to treat a line as its training pairs were treated, and to be saved.
"""

import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tx.config import Config
from tx.config.directions import Direction, in_common
from tx.config.sections import DataConfig
from tx.config.specs import listed
from tx.data import fingerprints
from tx.data.held_out import joined, read_sets
from tx.data.prepared import SPLITS, Corpus, Sets, read_corpus
from tx.data.survey import content_of
from tx.data.text import Pair
from tx.data.tokenised import TokenisedPairs, tokenise
from tx.data.training_text import TrainingText, describe_training_text
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.nn.types import Params
from tx.runtime.messages import silenced, warn
from tx.storage import checkpoints
from tx.storage.outputs import new_folder
from tx.storage.progress import Progress
from tx.storage.workdir import Origin, Saved, Workdir
from tx.translation.scored_pairs import record_sets
from tx.translation.training_sources import training_sources, was_chosen_on_validation


class Provenance(NamedTuple):
    origin: Origin  # It always has a `training_text`.
    valid: Sequence[Pair]
    test: Sequence[Pair]
    fingerprints: bytes  # Of the training sources. Empty where they are not at hand.
    damage: str = ""  # Why the three above could not be read. Only saving needs them.

    @property
    def training_text(self) -> TrainingText:
        return TrainingText(**self.origin["training_text"])


def remember(config: Config, vocabulary: Vocabulary, provenance: Provenance) -> None:
    """Has the vocabulary carry what is known of this config's corpus.

    So a translator that is made from another's parts needs no corpus, and a loop that makes many
    reads its corpus once.
    """
    vocabulary.known_corpora[config.data, config.train.init_from] = provenance


def of_own_weights(config: Config, vocabulary: Vocabulary) -> Provenance:
    """For weights that the user gives. They count as trained on the corpus of `config`."""
    known = vocabulary.known_corpora.get((config.data, config.train.init_from))
    if not known:
        remember(config, vocabulary, known := _read_from_settings(config, vocabulary))
    origin = known.origin.copy()
    origin.update({"launches": [], "saved": Saved(run=None, chosen_on_validation=False)})
    return known._replace(origin=origin)


def of_run(
    run: Workdir, config: Config, vocabulary: Vocabulary, checkpoint: str | int | None
) -> Provenance:
    """For weights from a workdir. It is all read now, since the folder may go before a save."""
    origin = run.read_origin()
    if "training_text" not in origin:
        origin["training_text"] = _guessed_text(run, config, vocabulary)._asdict()
    is_chosen = was_chosen_on_validation(origin, checkpoint)
    origin.setdefault("saved", Saved(run=run.name, chosen_on_validation=is_chosen))
    try:
        held_out = run.read_pairs("valid"), run.read_pairs("test")
        return Provenance(origin, *held_out, run.read_fingerprints() or b"")
    except UserError as error:
        return Provenance(origin, [], [], b"", damage=str(error))


def of_corpus(config: Config, corpus: Corpus, pairs: TokenisedPairs) -> Provenance:
    """What a run records of its corpus."""
    origin = _new_origin(corpus.data, corpus.contents, corpus.directions, corpus.sets)
    origin["training_text"] = describe_pairs(config, corpus, pairs)._asdict()
    origin["corpus_format"] = corpus.text.format
    sources = np.concatenate([corpus.fingerprints, *_inherited_sources(config)])
    return Provenance(origin, corpus.valid, corpus.test, fingerprints.to_bytes(sources))


def describe_pairs(config: Config, corpus: Corpus, pairs: TokenisedPairs) -> TrainingText:
    """What the pairs are like that are short enough to be trained on."""
    fits, lengths = pairs.lengths.max(axis=1) <= config.data.max_length, []
    for direction in corpus.directions:
        is_own = np.repeat([part.direction == direction for part in corpus.parts], corpus.sizes)
        lengths.append(pairs.lengths[fits & is_own])
    language = in_common(corpus.directions).source or config.data.source
    return describe_training_text(pairs.sample, lengths, language)


def without_training(data: DataConfig) -> Provenance:
    """For weights whose training pairs are not at hand: the held-out pairs that `data` names."""
    directions = [Direction(data.source, data.target)]
    sets = {n: read_sets(listed(getattr(data, n)), n, data, directions, Counter()) for n in SPLITS}
    origin = _new_origin(data, {"train": content_of([])}, directions, sets)
    return Provenance(origin, joined(sets["valid"]), joined(sets["test"]), b"")


def write_workdir(
    workdir: str | os.PathLike[str],
    config: Config,
    vocabulary: Vocabulary,
    params: Params,
    provenance: Provenance,
) -> None:
    """Writes a new workdir with one checkpoint. It appears whole or not at all."""
    origin, valid, test, sources, damage = provenance
    if damage:
        raise UserError(f"The run that this translator was loaded from is not whole. {damage}")
    with new_folder("workdir", Workdir(workdir).name) as scratch:
        folder = Workdir(scratch)
        folder.write_run(config, origin, vocabulary, valid, test, sources)
        checkpoints.save(folder, Progress(choice="best"), params, training=None)


def _read_from_settings(config: Config, vocabulary: Vocabulary) -> Provenance:
    try:
        with silenced():  # Whoever prepared the corpus for training has seen its warnings.
            if not config.data.train:
                return _without_corpus(config.data, vocabulary)
            corpus = read_corpus(config.data)
    except UserError as error:
        raise UserError(
            f"{error}\nA translator that is made from weights reads the corpus in its settings, to "
            "learn how long its lines are and which to split or copy. If the corpus has moved, "
            "override `data.train`, `data.valid` and `data.test` with its new paths. Or take "
            "the config and the vocabulary from tx.load, which need no corpus."
        ) from None
    return of_corpus(config, corpus, tokenise(corpus, vocabulary))


def _without_corpus(data: DataConfig, vocabulary: Vocabulary) -> Provenance:
    known = without_training(data)
    known.origin["training_text"] = _text_like(known.valid, vocabulary, data.source)._asdict()
    return known


def _new_origin(
    data: DataConfig, contents: dict[str, str], directions: Sequence[Direction], sets: Sets
) -> Origin:
    origin = Origin(preset=None, asked={}, corpus=dict(contents), bleu_tokenizers={}, launches=[])
    record_sets(origin, data, directions, sets)
    return origin


def _inherited_sources(config: Config) -> list[fingerprints.Fingerprints]:
    """Those that the run in `train.init_from` was trained on, if there is one and it can tell."""
    if not config.train.init_from:
        return []
    if not (parent := Workdir(config.train.init_from)).holds_run():
        warn(f"{parent.name} holds no run, so tx cannot tell what that model was trained on.")
        return []
    return [] if (sources := training_sources(parent)) is None else [sources]


def _guessed_text(run: Workdir, config: Config, vocabulary: Vocabulary) -> TrainingText:
    """An imported model or a run of format 1 has no record, so its validation pairs stand in."""
    text = _text_like(run.read_pairs("valid"), vocabulary, config.data.source)
    # They tell how long its targets are, but not what a published model was trained on.
    return text._replace(sentences=1, translates=()) if "pretrained" in run.read_origin() else text


def _text_like(pairs: Sequence[Pair], vocabulary: Vocabulary, language: str | None) -> TrainingText:
    sources, targets = ([pair[side] for pair in pairs] for side in (0, 1))
    sides = vocabulary.encode_source(sources), vocabulary.encode_target(targets)
    lengths = np.array([list(map(len, side)) for side in sides]).T
    return describe_training_text(pairs, [lengths], language)
