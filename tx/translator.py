"""A loaded model: strings in, strings out."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from tx import parallel
from tx.combinations import idle_in_decoding
from tx.config import Config
from tx.data.text import Pair, clean
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.hypotheses import Hypothesis, hypotheses
from tx.inference import Ids, Inference, Query
from tx.messages import warn
from tx.models import build_model
from tx.nn.types import Params
from tx.pictures.attention import Attention
from tx.sections import DecodeConfig

Prefix = str | Iterable[str]  # How every translation must begin, or how each one must.

_CHUNK = 4096  # Sentences that are held at a time.
_MOST_ATTENDED = 256  # Tokens a side. The weights grow with the square.
_ONE_BEST = {"nbest": None}  # Else a stored length of list would widen the beam.


class Translator:
    """What `tx.train` and `tx.load` return. `config` has the settings, `params` the weights."""

    def __init__(
        self,
        config: Config,
        vocabulary: Vocabulary,
        params: Params,
        devices: parallel.Devices,
        others: Sequence[tuple[Config, Params]] = (),  # The rest of an ensemble.
    ) -> None:
        self._members, self._vocabulary = [(config, params), *others], vocabulary
        models = [(build_model(own), weights) for own, weights in self._members]
        self._inference = Inference(models, vocabulary, devices)

    @property
    def config(self) -> Config:
        """Of an ensemble, its first member's."""
        return self._members[0][0]

    @property
    def params(self) -> Params:
        """Of an ensemble, a list with each member's."""
        weights = [params for _, params in self._members]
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
        """One translation for each sentence, in order. Keywords override `decode.*`."""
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
            sides = encode_pairs(list(pairs.values()), self._vocabulary, settings, pairs)
            log_probs = self._inference.log_probs(*sides, settings.batch_size)
            scores += map(dict(zip(pairs, log_probs.tolist(), strict=True)).get, lines)
        return scores

    def attention(self, text: str, target: str | None = None, **decode: Any) -> Attention:
        """Every head's weights as the model translates `text`, or reads the given `target`."""
        settings, vocabulary = self._settings(decode | _ONE_BEST), self._vocabulary
        if len(self._members) > 1:
            raise UserError("An ensemble has no attention of its own. Load one of its members.")
        for flag, sentence in ("text", text), ("target", text if target is None else target):
            if not isinstance(sentence, str) or not clean(sentence):
                raise UserError(f"--{flag} must be one sentence, not {sentence!r}.")
        (source,) = _cut(vocabulary.encode_source([clean(text)]), settings, "source")
        if target is None:
            ((found, *_),) = hypotheses(self._inference, [Query(source)], settings)
            whole = [[*found.ids, vocabulary.end_id]]
        else:
            whole = vocabulary.encode_target([clean(target)])
        (ids,) = _cut(whole, settings, "target")
        if (size := max(len(source), len(ids))) > _MOST_ATTENDED:
            raise UserError(
                f"A side has {size:,} subwords. Attention shows {_MOST_ATTENDED} at most."
            )
        labels = vocabulary.labels(source), vocabulary.labels(ids)
        weights = self._inference.attention(source, ids)
        maps = weights["encoder"], weights["decoder"], weights["cross"]
        return Attention(clean(text), vocabulary.decode_target(ids), *labels, *maps)

    def _settings(self, decode: dict[str, Any]) -> DecodeConfig:
        """The keywords laid over `decode.*`, if they suit every member."""
        settings = self.config.override({"decode": decode}).decode
        for config, _ in self._members[1:]:
            config.override({"decode": vars(settings)})
        for flag in idle_in_decoding(settings):
            warn(f"{flag} has no effect without --decode.sample=true.")
        if settings.sample and decode.get("beam") not in (None, 1):
            warn("--decode.beam has no effect with --decode.sample=true.")
        return settings

    def _lists(
        self, sentences: Iterable[str], chunk: int = _CHUNK, prefix: Prefix = "", **decode: Any
    ) -> Iterator[list[Hypothesis]]:
        if isinstance(sentences, str) or chunk < 1:
            raise UserError("stream takes an iterable of sentences, and a chunk of at least 1.")
        settings = self._settings(decode)
        chunks = _in_chunks(sentences, "" if prefix is None else prefix, "prefix", chunk)
        for text in prefix if isinstance(prefix, list) else [prefix]:
            if isinstance(text, str):  # Checked now, before anything is translated or written.
                self._prefix_ids(clean(text), settings)
        return (found for lines in chunks for found in self._search(lines, settings))

    def _search(self, lines: dict[int, Pair], decode: DecodeConfig) -> list[list[Hypothesis]]:
        texts = {number: text for number, (text, _) in lines.items() if text}
        sources = _cut(self._vocabulary.encode_source(list(texts.values())), decode, "line", texts)
        queries = [
            Query(source, self._prefix_ids(lines[number][1], decode))
            for number, source in zip(texts, sources, strict=True)
        ]
        found = dict(zip(texts, hypotheses(self._inference, queries, decode), strict=True))
        return [found.get(number, []) for number in lines]

    def _prefix_ids(self, prefix: str, decode: DecodeConfig) -> Ids:
        ids = self._vocabulary.encode_target([prefix])[0][:-1] if prefix else []
        if self._vocabulary.unknown_id in ids:
            raise UserError(f"The prefix {prefix[:40]!r} has a character that this model lacks.")
        if len(ids) >= decode.max_length:
            raise UserError(
                f"The prefix {prefix[:40]!r} has {len(ids):,} subwords, which leaves no room "
                f"within --decode.max_length={decode.max_length}."
            )
        return ids


def _in_chunks(
    sentences: Iterable[str], partners: Prefix, kind: str, size: int
) -> Iterator[dict[int, Pair]]:
    """Each clean sentence with its partner, under its number. A string is the partner of all."""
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
        return clean(text)

    numbered = (
        (n, (checked(sentence, f"Sentence {n}"), checked(partner, f"{kind.title()} {n}")))
        for n, (sentence, partner) in enumerate(pairs, 1)
    )
    return iter(lambda: dict(itertools.islice(numbered, size)), {})


def encode_pairs(
    pairs: Sequence[Pair], vocabulary: Vocabulary, decode: DecodeConfig, numbers: Iterable[int] = ()
) -> tuple[list[Ids], list[Ids]]:
    sources, targets = ([pair[side] for pair in pairs] for side in (0, 1))
    return (
        _cut(vocabulary.encode_source(sources), decode, "source", numbers),
        _cut(vocabulary.encode_target(targets), decode, "target", numbers),
    )


def _cut(
    sentences: Iterable[Ids], decode: DecodeConfig, kind: str, numbers: Iterable[int] = ()
) -> list[Ids]:
    """Sentences within `decode.max_length` that keep their end token. Each cut gets a warning."""
    result, limit = [], decode.max_length
    for ids, n in zip(sentences, numbers or itertools.count(1), strict=False):
        if len(ids) > limit:
            warn(f"{kind} {n} has {len(ids):,} subwords and is cut to --decode.max_length={limit}.")
            ids = [*ids[: limit - 1], ids[-1]]
        result.append(ids)
    return result
