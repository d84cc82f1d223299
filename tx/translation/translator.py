"""A loaded model: strings in, strings out."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, overload

import jax
import numpy as np
from flax.core import freeze

from tx.config import Config
from tx.config.combinations import idle_in_decoding
from tx.config.sections import DecodeConfig
from tx.data.text import Pair, clean, clean_target
from tx.data.training_text import TrainingText
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.models import build_model
from tx.nn.types import Params
from tx.runtime.devices import Devices
from tx.runtime.messages import warn
from tx.translation.attention import Attention
from tx.translation.hypotheses import Hypothesis, hypotheses
from tx.translation.inference import Inference, Query
from tx.translation.lines import LineTranslator, name_lines, warn_of_lost_characters

Prefix = str | Iterable[str]  # How every translation must begin, or how each one must.

_CHUNK = 4096  # Sentences that are held at a time.
_MOST_ATTENDED = 256  # Tokens a side. The weights grow with the square.
_MOST_SCORED = 4096  # Tokens a side, unless decode.max_length allows more.
_ONE_BEST = {"nbest": None}  # Else a stored length of list would widen the beam.


class Scored(NamedTuple):
    """A target under the model, end token included."""

    log_prob: float
    tokens: int


class Translator:
    """What `tx.train` and `tx.load` return. `config` has the settings, `params` the weights."""

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary,
        params: Params,
        devices: Devices,
        others: Sequence[tuple[Config, Params]] = (),  # The rest of an ensemble.
        trained_on: TrainingText | None = None,
    ) -> None:
        self._members, self._vocabulary = [(config, params), *others], vocabulary
        models = [(build_model(own), weights) for own, weights in self._members]
        self._inference = Inference(models, vocabulary, devices, trained_on)

    @property
    def config(self) -> Config:
        """Of an ensemble, its first member's."""
        return self._members[0][0]

    @property
    def params(self) -> Params:
        """The weights, which cannot be changed. Of an ensemble, a tuple with each member's."""
        weights = tuple(_read_only(params) for _, params in self._members)
        return weights if len(weights) > 1 else weights[0]

    @overload
    def translate(self, sentences: str, prefix: Prefix = "", **decode: Any) -> str: ...
    @overload
    def translate(
        self, sentences: Iterable[str], prefix: Prefix = "", **decode: Any
    ) -> list[str]: ...
    def translate(
        self, sentences: Iterable[str], prefix: Prefix = "", **decode: Any
    ) -> list[str] | str:
        """One translation for each line of text, in order. Keywords override `decode.*`."""
        if isinstance(sentences, str):
            return self.translate([sentences], prefix, **decode)[0]
        return list(self.stream(sentences, prefix=prefix, **decode))

    def stream(
        self, sentences: Iterable[str], chunk: int = _CHUNK, prefix: Prefix = "", **decode: Any
    ) -> Iterator[str]:
        """As `translate`, but in constant memory: it reads `chunk` sentences at a time."""
        lists = self._lists(sentences, chunk, prefix, **decode | _ONE_BEST)
        return (found[0].text if found else "" for found in lists)

    def nbest(
        self, sentences: Iterable[str], nbest: int | None = None, prefix: Prefix = "", **decode: Any
    ) -> Any:
        """A list of `Hypothesis` for each sentence: by default as many as the beam is wide."""
        if isinstance(sentences, str):
            return self.nbest([sentences], nbest, prefix, **decode)[0]
        usual = self.config.override({"decode": decode}).decode
        count = usual.nbest or usual.mbr or usual.beam if nbest is None else nbest
        return list(self._lists(sentences, prefix=prefix, nbest=count, **decode))

    def score(self, sources: Iterable[str], targets: Iterable[str], **decode: Any) -> Any:
        """log P(target | source) of each pair in nats, end token included; None if one is blank."""
        if isinstance(sources, str) and isinstance(targets, str):
            return self.score([sources], [targets], **decode)[0]
        if isinstance(sources, str) or isinstance(targets, str):
            raise UserError("score takes two lists of sentences, or two single sentences.")
        settings = self._settings(decode)
        scores: list[float | None] = []
        for lines in _in_chunks(sources, targets, "target", _CHUNK):
            pairs = {number: pair for number, pair in lines.items() if all(pair)}
            scored = self._log_probs(pairs, settings)
            scores += (scored[number].log_prob if number in scored else None for number in lines)
        return scores

    def attention(self, text: str, target: str | None = None, **decode: Any) -> Attention:
        """Every head's weights as the model translates `text`, or reads the given `target`."""
        settings, vocabulary = self._settings(decode | _ONE_BEST), self._vocabulary
        if len(self._members) > 1:
            raise UserError("An ensemble has no attention of its own. Load one of its members.")
        for flag, sentence in ("text", text), ("target", text if target is None else target):
            if not isinstance(sentence, str) or not clean(sentence):
                raise UserError(f"`{flag}` must be one sentence, not {sentence!r}.")
        text = clean(text)
        (source,) = vocabulary.encode_source([text])
        (ids,) = vocabulary.encode_target([clean_target(target or "")])
        warn_of_lost_characters(vocabulary, [(1, text, source)])
        warn_of_lost_characters(vocabulary, [(1, target or "", ids)], side=1)
        most = self._longest(_MOST_ATTENDED)
        if target is None and len(source) <= most:
            ((found, *_),) = hypotheses(self._inference, [Query(source)], settings)
            ids = [*found.ids, vocabulary.end_id]
        if (size := max(len(source), len(ids))) > most:
            raise UserError(f"A side has {size:,} subwords. Attention shows {most} at most.")
        labels = vocabulary.labels(source), vocabulary.labels(ids)
        weights = self._inference.attention(source, ids)
        maps = weights["encoder"], weights["decoder"], weights["cross"]
        return Attention(text, vocabulary.decode_target(ids), *labels, *maps)

    def _settings(self, decode: dict[str, Any]) -> DecodeConfig:
        """The keywords laid over `decode.*`, if they suit every member."""
        settings = self.config.override({"decode": decode}).decode
        for config, _ in self._members[1:]:
            config.override({"decode": vars(settings)})
        for flag in idle_in_decoding(settings):
            warn(f"{flag} has no effect without `decode.sample`=true.")
        if settings.sample and decode.get("beam") not in (None, 1):
            warn("`decode.beam` has no effect with `decode.sample`=true.")
        return settings

    def _lists(
        self, sentences: Iterable[str], chunk: int = _CHUNK, prefix: Prefix = "", **decode: Any
    ) -> Iterator[list[Hypothesis]]:
        if isinstance(sentences, str) or chunk < 1:
            raise UserError("stream takes an iterable of sentences, and a chunk of at least 1.")
        translate = LineTranslator(self._inference, self._settings(decode), self.config.data.source)
        chunks = _in_chunks(sentences, "" if prefix is None else prefix, "prefix", chunk)
        for text in prefix if isinstance(prefix, list) else [prefix]:
            if isinstance(text, str):  # Checked now, before anything is translated or written.
                translate.prefix_ids(clean_target(text))
        return (found for lines in chunks for found in translate(lines))

    def _log_probs(
        self, pairs: Mapping[int, Pair], decode: DecodeConfig, warned: Sequence[int] = (0, 1)
    ) -> dict[int, Scored]:
        """Of each numbered pair, whole. One that is too long for that is left out.

        `warned` has the sides whose unknown characters get a warning.
        """
        texts = [clean(s) for s, _ in pairs.values()], [t for _, t in pairs.values()]
        sides = self._vocabulary.encode_source(texts[0]), self._vocabulary.encode_target(texts[1])
        for side in warned:
            numbered = list(zip(pairs, texts[side], sides[side], strict=True))
            warn_of_lost_characters(self._vocabulary, numbered, side)
        most = self._longest(max(decode.max_length, _MOST_SCORED))
        encoded = dict(zip(pairs, zip(*sides, strict=True), strict=True))
        kept = {n: pair for n, pair in encoded.items() if max(map(len, pair)) <= most}
        if too_long := [number for number in pairs if number not in kept]:
            warn(
                f"{name_lines(too_long)}: no log-probability, as a side has over {most:,} "
                "subwords. Split such pairs, or raise `decode.max_length` above that."
            )
        sources, targets = ([pair[side] for pair in kept.values()] for side in (0, 1))
        log_probs = self._inference.log_probs(sources, targets, decode.batch_size).tolist()
        return dict(zip(kept, map(Scored, log_probs, map(len, targets)), strict=True))

    def _longest(self, most: int) -> int:
        """Learned positions may end sooner."""
        models = (config.model for config, _ in self._members)
        return min([most, *(m.max_positions for m in models if m.positions == "learned")])


def _in_chunks(
    sentences: Iterable[str], partners: Prefix, kind: str, size: int
) -> Iterator[dict[int, Pair]]:
    """Each line with its partner, under its number. A string is the partner of all.

    Both are clean, but still have their no-break spaces.
    """
    if not isinstance(partners, Iterable):
        raise UserError(f"Give one {kind} for each sentence, not {partners!r}.")
    absent = object()
    pairs = (
        zip(sentences, itertools.repeat(partners))
        if isinstance(partners, str)
        else itertools.zip_longest(sentences, partners, fillvalue=absent)
    )

    def checked(text: object, name: str) -> str:
        if text is absent:
            raise UserError(f"{name} is missing. Give one {kind} for each sentence.")
        if not isinstance(text, str):
            raise UserError(f"{name} is {text!r}, not text.")
        return text

    numbered = (
        (
            n,
            (
                clean_target(checked(a, f"Sentence {n}")),
                clean_target(checked(b, f"{kind.title()} {n}")),
            ),
        )
        for n, (a, b) in enumerate(pairs, 1)
    )
    return iter(lambda: dict(itertools.islice(numbered, size)), {})


def _read_only(params: Params) -> Params:
    """The devices have their own copies, so an edit here would change no translation."""

    def view(array: np.ndarray) -> np.ndarray:
        array = np.asarray(array).view()
        array.flags.writeable = False
        return array

    return freeze(jax.tree.map(view, params))
