"""From the settings asked for to a run's vocabulary and batches. It writes only to the cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tx.config import Config, Request, flatten, known_settings
from tx.config.changes import preset_values
from tx.config.combinations import idle_settings
from tx.config.directions import UNNAMED
from tx.config.request import as_request
from tx.config.sections import MAX_TOKENS, DataConfig
from tx.config.specs import parse_spec
from tx.data import fingerprints, word_vectors
from tx.data.adapted_vocabulary import adapted_vocabulary
from tx.data.batches import Batches, likely_batches
from tx.data.corpus import CORPUS_FORMAT, languages
from tx.data.mixture import directions_of, parts_of, rates
from tx.data.prepared import Corpus, read_corpus
from tx.data.tokenised import TokenisedPairs, corpus_vocabulary, tokenise
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError, WorkdirError
from tx.nn.types import Batch
from tx.runtime.messages import say, warn
from tx.storage.workdir import Origin, Workdir
from tx.training.adaptation import fitted_to, report_changes, report_recipe, sized_config
from tx.training.fine_tuning import inherited, source_of
from tx.training.recipe import (
    fitted_schedule,
    fitted_settings,
    fitted_to_size,
    left_to_size,
    recipe_size,
    total_steps,
)
from tx.training.resuming import check_same_corpus, resumed_config
from tx.translation.chosen_metrics import check_scoring
from tx.translation.provenance import Provenance, describe_pairs, of_corpus
from tx.translation.training_sources import warn_if_backwards

# It is given the settings with the vocabulary's true size, and a batch of each likely shape.
OnShapes = Callable[[Config, Vocabulary, list[Batch]], object]


@dataclass(frozen=True)
class Run:
    config: Config
    stored: Config | None  # The workdir's settings, if it holds the run already.
    origin: Origin
    corpus: Corpus
    vocabulary: Vocabulary
    pairs: TokenisedPairs
    batches: Batches
    fingerprints: bytes  # Of its training sources, and those of the model that it fine-tunes.

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.origin, self.corpus.valid, self.corpus.test, self.fingerprints)

    @property
    def total_steps(self) -> int:
        return self.steps_under(self.config)

    def steps_under(self, config: Config) -> int:
        return total_steps(config, self.batches.steps_per_epoch)


def prepare_run(
    asked: Config | Request,
    workdir: Workdir,
    corpus_format: int = CORPUS_FORMAT,
    on_shapes: OnShapes | None = None,
) -> Run:
    """The run that the workdir holds, or a new one whose corpus follows this format's rules.

    `on_shapes` is called before a large corpus is tokenised, so that the step can be compiled
    meanwhile. The shapes are a guess from a sample, and have no bearing on the run.
    """
    return (
        _resumed_run(asked, workdir, on_shapes)
        if workdir.holds_run()
        else new_run(as_request(asked), corpus_format, on_shapes)
    )


def _resumed_run(asked: Config | Request, workdir: Workdir, on_shapes: OnShapes | None) -> Run:
    stored, origin = workdir.read_config(), workdir.read_origin()
    config = resumed_config(stored, origin, asked)
    check_scoring(config)
    corpus = _read_again(config, origin["corpus_format"])
    check_same_corpus(origin["corpus"], corpus.contents)
    vocabulary = workdir.read_vocabulary()
    pairs = _tokenised(config, corpus, vocabulary, on_shapes)
    batches = _batches(config, corpus, pairs, vocabulary)
    if "training_text" not in origin:  # Format 1 kept none.
        origin["training_text"] = describe_pairs(config, corpus, pairs)._asdict()
    try:
        sources = workdir.read_fingerprints()
    except WorkdirError:
        raise
    except UserError:  # They are missing or damaged, and are written anew.
        sources = None
    sources = sources or fingerprints.to_bytes(corpus.fingerprints)
    warn_if_backwards(workdir)
    return Run(config, stored, origin, corpus, vocabulary, pairs, batches, sources)


def new_run(
    request: Request, corpus_format: int = CORPUS_FORMAT, on_shapes: OnShapes | None = None
) -> Run:
    check_scoring(asked := request.config)
    if asked.model.word_vectors:
        word_vectors.check_source(asked.model.word_vectors)
    source, taken_over = source_of(asked), inherited(request)
    if not source:
        _warn_of_idle_settings(request)
    if {"embedding", "encoder", "decoder"} <= set(asked.train.freeze):
        warn("`train.freeze` names every part of the model, so it will learn nothing.")
    if asked.train.lora and not source:
        warn("Without `train.init_from`, `train.lora` keeps random weights, and will learn little.")
    config = request.override(taken_over).config
    named = _built_in_languages(config.data, corpus_format)
    # Resuming reads with these languages. Before format 3, the first launch did not.
    corpus = read_corpus(config.override(named if corpus_format > 2 else {}).data, corpus_format)
    adapts = corpus_format != 1  # A further trial of a format 1 sweep must be like the others.
    may_shrink = adapts and "data.vocab_size" in fitted_settings(asked)
    size = recipe_size(asked, sum(corpus.sizes))
    if source:
        vocabulary = adapted_vocabulary(corpus, parent := source.read_vocabulary())
        report_changes(parent, vocabulary)
        taken_over |= fitted_to(source, asked, vocabulary) if corpus_format > 3 else {}
        config = request.override(taken_over).config
    else:
        taken_over |= fitted_to_size(asked, size)
        config = sized_config(request, size, taken_over)
        vocabulary = corpus_vocabulary(corpus, config.data.vocab_size, may_shrink)
        _check_augmentation(config, vocabulary)
    pairs = _tokenised(config, corpus, vocabulary, on_shapes)
    if adapts and "data.max_length" not in request.given:
        _check_few_are_dropped(pairs, config.data.max_length)
    batches = _batches(config, corpus, pairs, vocabulary)
    settled = taken_over | named | _settled_by_corpus(request, config.data, vocabulary)
    if adapts and not source:
        settled |= fitted_schedule(asked, config, size, batches.steps_per_epoch)
    if adapts and "data.max_length" in request.given and "decode.max_length" not in request.given:
        settled["decode.max_length"] = max(config.data.max_length, config.decode.max_length)
    config = request.override(settled | {"train.provisional": ()}).config
    report_recipe(asked, size, config)
    own = (name for name in settled if not source or known_settings()[name].inherited == "never")
    provenance = of_corpus(config, corpus, pairs)
    origin = provenance.origin
    origin.update(
        {
            "preset": request.preset,
            "given": sorted(request.given),
            "asked": {name: flatten(asked)[name] for name in own},
        }
    )
    return Run(config, None, origin, corpus, vocabulary, pairs, batches, provenance.fingerprints)


def _tokenised(
    config: Config, corpus: Corpus, vocabulary: Vocabulary, on_shapes: OnShapes | None
) -> TokenisedPairs:
    def preview(lengths: np.ndarray) -> None:
        limits = config.data.max_length, config.train.batch_tokens
        if on_shapes and (batches := likely_batches(lengths, vocabulary.start_id, *limits)):
            on_shapes(config.override({"data.vocab_size": vocabulary.size}), vocabulary, batches)

    return tokenise(corpus, vocabulary, preview if on_shapes else None)


def _batches(
    config: Config, corpus: Corpus, pairs: TokenisedPairs, vocabulary: Vocabulary
) -> Batches:
    train, data = config.train, config.data
    parts = list(
        zip(corpus.sizes, rates(corpus.parts, corpus.sizes, data.temperature), strict=True)
    )
    return Batches(
        pairs, vocabulary.start_id, data.max_length, train.batch_tokens, train.seed, parts
    )


def _check_few_are_dropped(pairs: TokenisedPairs, max_length: int) -> None:
    lengths = np.maximum(*pairs.lengths.T)
    if (dropped := int(np.sum(lengths > max_length))) > len(lengths) / 10:
        enough = min(64 * math.ceil(np.quantile(lengths, 0.99) / 64), MAX_TOKENS)
        raise UserError(
            f"{dropped:,} of {len(lengths):,} training pairs have more than {max_length} subwords "
            f"on a side, and would be dropped. Give `data.max_length`={enough} to keep them, or "
            f"`data.max_length`={max_length} to drop them."
        )


def _check_augmentation(config: Config, vocabulary: Vocabulary) -> None:
    if config.train.both_ways and vocabulary.reserved:
        raise UserError(
            "`train.both_ways` would teach the model to write the tokens that mark these corpora's "
            f"sources: {' '.join(vocabulary.reserved)}. Give `train.both_ways`=0."
        )
    if config.train.token_dropout and 0 < len(vocabulary.languages) < len(vocabulary.reserved):
        raise UserError(
            "`train.token_dropout` would blank a tag that follows a language's token. "
            "Give `train.token_dropout`=0."
        )


def _warn_of_idle_settings(request: Request) -> None:
    values, usual = flatten(request.config), preset_values(request.preset or "base")
    # Even a preset's would seem to have been applied.
    usual |= {"optimizer.weight_decay": 0.0, "train.consistency": 0.0, "train.token_dropout": 0.0}
    for name, reason in idle_settings(request.config).items():
        if values[name] != usual[name]:
            warn(f"`{name}` has no effect {reason}.")


def _read_again(config: Config, corpus_format: int) -> Corpus:
    try:
        return read_corpus(config.data, corpus_format)
    except UserError as error:
        advice = "Resuming reads the run's corpus. If it has moved, give its `data.*` paths anew."
        raise UserError(f"{error}\n{advice}") from None


def _settled_by_corpus(asked: Request, data: DataConfig, vocabulary: Vocabulary) -> dict[str, Any]:
    settled: dict[str, Any] = {"data.vocab_size": vocabulary.size}
    is_open = asked.config.train.init_from or "data.vocab_size" in left_to_size(asked.config)
    if not is_open and vocabulary.size != data.vocab_size:
        say(
            f"To fit the corpus, the vocabulary has {vocabulary.size:,} pieces, "
            f"not {data.vocab_size:,}."
        )
    if (
        "data.train" in asked.given
        and asked.config.data.target
        and "data.target" not in asked.given
        and not all(parse_spec(spec).target for spec in data.train)
    ):
        warn(
            f"The target language is the preset's, {data.target}. If it is not, give `data.target`."
        )
    return settled


def _built_in_languages(data: DataConfig, corpus_format: int) -> dict[str, str]:
    """Those of a built-in first corpus, if nothing else names any."""
    direction = data.train and languages(data.train[0])
    if not direction or directions_of(parts_of(data, corpus_format)) != [UNNAMED]:
        return {}
    return {"data.source": direction[0], "data.target": direction[1]}
