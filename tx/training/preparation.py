"""From the settings asked for to a run's vocabulary and batches. It writes only to the cache."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tx.combinations import idle_settings
from tx.config import SETTINGS, Config, flatten
from tx.data import word_vectors
from tx.data.batches import Batches
from tx.data.corpus import CORPUS_FORMAT, describe_dropped, languages
from tx.data.prepared import Corpus, TokenisedPairs, corpus_vocabulary, read_corpus, tokenise
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.fine_tuning import inherited, is_inherited, source_of
from tx.messages import say, warn
from tx.presets import preset
from tx.scored_pairs import bleu_tokenizer
from tx.training.resuming import check_same_corpus, resumed_config
from tx.workdir import Origin, Workdir


@dataclass(frozen=True)
class Run:
    config: Config
    stored: Config | None  # The workdir's settings, if it holds the run already.
    origin: Origin
    corpus: Corpus
    vocabulary: Vocabulary
    pairs: TokenisedPairs
    batches: Batches
    fingerprints: bytes = b""

    @property
    def total_steps(self) -> int:
        return self.steps_under(self.config)

    def steps_under(self, config: Config) -> int:
        epochs = config.train.epochs or 0
        return config.train.steps or math.ceil(epochs * self.batches.steps_per_epoch)


def prepare(asked: Config, workdir: Workdir, corpus_format: int = CORPUS_FORMAT) -> Run:
    if workdir.holds_run():
        stored, origin = workdir.read_config(), workdir.read_origin()
        config = resumed_config(stored, origin, asked)
        corpus, vocabulary = _read_again(config), workdir.read_vocabulary()
        check_same_corpus(origin["corpus"], corpus.contents)
    else:
        if asked.model.word_vectors:
            word_vectors.check_source(asked.model.word_vectors)
        source, taken_over = source_of(asked), inherited(asked)
        if not source:
            _warn_of_idle_settings(asked)
        if {"embedding", "encoder", "decoder"} <= set(asked.train.freeze):
            warn("--train.freeze names every part of the model, so it will learn nothing.")
        stored, corpus = None, read_corpus(asked.override(taken_over).data)
        vocabulary = source.read_vocabulary() if source else corpus_vocabulary(corpus)
        config, origin = _resolve(asked, taken_over, corpus, vocabulary)
    pairs, train = tokenise(corpus, vocabulary), config.train
    batches = Batches(
        pairs, vocabulary.start_id, config.data.max_length, train.batch_tokens, train.seed
    )
    return Run(config, stored, origin, corpus, vocabulary, pairs, batches)


def _warn_of_idle_settings(asked: Config) -> None:
    values, usual = flatten(asked), flatten(preset(asked._preset or "base"))
    owners = {n: s.owner for n, s in SETTINGS.items() if s.owner and s.owner not in values.items()}
    unchosen = {name: f"without --{kind}={choice}" for name, (kind, choice) in owners.items()}
    for name, reason in (idle_settings(asked.model) | unchosen).items():
        if values[name] != usual[name]:
            warn(f"--{name} has no effect {reason}.")


def _read_again(config: Config) -> Corpus:
    try:
        return read_corpus(config.data)
    except UserError as error:
        advice = "Resuming reads the run's corpus. If it has moved, give its --data.* paths anew."
        raise UserError(f"{error}\n{advice}") from None


def _resolve(
    asked: Config, taken_over: dict[str, Any], corpus: Corpus, vocabulary: Vocabulary
) -> tuple[Config, Origin]:
    """The settings with what the corpus settles filled in, and the record of what was asked."""
    data, resolved = corpus.data, taken_over | {"data.vocab_size": vocabulary.size}
    if vocabulary.size != data.vocab_size:
        say(
            f"To fit the corpus, the vocabulary has {vocabulary.size:,} pieces, "
            f"not {data.vocab_size:,}."
        )
    if "data.train" in asked._given and asked.data.target and "data.target" not in asked._given:
        warn(
            f"The target language is the preset's, {data.target}. If it is not, give --data.target."
        )
    if not (data.source or data.target) and (direction := languages(data.train[0])):
        resolved["data.source"], resolved["data.target"] = direction
    first = {
        name: flatten(asked)[name] for name in resolved if not (taken_over and is_inherited(name))
    }
    tokenizers = {
        split: bleu_tokenizer(data, getattr(data, split), [target for _, target in pairs])
        for split, pairs in (("valid", corpus.valid), ("test", corpus.test))
    }
    origin = Origin(
        preset=asked._preset,
        asked=first,
        corpus=corpus.contents,
        bleu_tokenizers=tokenizers,
        launches=[],
    )
    return asked.override(resolved), origin


def report_corpus(run: Run) -> None:
    corpus, limit = run.corpus, f"longer than --data.max_length={run.config.data.max_length}"
    dropped = {**corpus.dropped["train"], limit: run.batches.too_long}
    (source, target), data = corpus.first_pair, run.config.data
    say(
        f"Read {len(corpus.trained_on):,} pairs from --data.train. "
        f"{describe_dropped(dropped)}\n"
        f"The first: [{data.source or 'source'}] {source[:80]} "
        f"→ [{data.target or 'target'}] {target[:80]}\n"
        f"Using {run.batches.pair_count:,} pairs for training, {len(corpus.valid):,} for "
        f"validation and {len(corpus.test):,} for testing."
    )
    if run.config.train.init_from:
        _warn_of_unknown_text(run.pairs, run.vocabulary)
    for split, count in corpus.overlaps.items():
        if corpus.dropped[split].total():
            warn(f"In --data.{split}: {describe_dropped(corpus.dropped[split])}")
        if count:
            warn(f"{count:,} of the sources in --data.{split} also occur in training.")


def _warn_of_unknown_text(pairs: TokenisedPairs, vocabulary: Vocabulary) -> None:
    places = np.flatnonzero(pairs.ids == vocabulary.unknown_id)
    owners = np.searchsorted(np.cumsum(pairs.lengths.sum(axis=1)), places, side="right")
    if count := len(np.unique(owners)):
        warn(
            f"{count:,} of {len(pairs.lengths):,} training pairs hold characters that this model's "
            "vocabulary lacks. It can neither read nor write those, whatever its loss says."
        )
