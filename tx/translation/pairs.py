"""Has the model read a source and a target whole: for a score, its attention or its states."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from tx.config.sections import DecodeConfig
from tx.data.text import Pair, clean, clean_target
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.runtime.messages import warn
from tx.translation.attention import Attention
from tx.translation.hidden_states import HiddenStates
from tx.translation.hypotheses import hypotheses
from tx.translation.inference import Ids, Inference, Query
from tx.translation.lines import name_lines, warn_of_lost_characters

_Encoded = dict[int, tuple[Ids, Ids]]  # Sources and targets with their end tokens, by line.

_MOST_ATTENDED = 256  # Tokens a side. The weights grow with the square.
_MOST_READ = 4096  # Tokens a side, unless decode.max_length allows more.


@dataclass(frozen=True)
class PairReader:
    """Its methods take numbered pairs, and leave out those that are blank or too long."""

    inference: Inference
    vocabulary: Vocabulary  # It marks each source with the direction.
    decode: DecodeConfig
    position_limits: list[int]  # Of those members whose positions are learned, and so end.

    def log_probs(self, lines: Mapping[int, Pair]) -> dict[int, float]:
        pairs = self._encoded({number: pair for number, pair in lines.items() if all(pair)})
        pairs = self._within(_MOST_READ, pairs, "log-probability")
        given = len(self.vocabulary.target_marks)
        found = self.inference.log_probs(*_sides(pairs), self.decode, given)
        return dict(zip(pairs, found.tolist(), strict=True))

    def hidden_states(self, lines: Mapping[int, Pair], translates: bool) -> dict[int, HiddenStates]:
        """If it `translates`, the model's own translations take the place of the targets."""
        pairs = self._encoded({n: (s, t) for n, (s, t) in lines.items() if s and (t or translates)})
        pairs = self._within(0 if translates else _MOST_READ, pairs, "hidden states")
        pairs = self._translated(pairs) if translates else pairs
        found = self.inference.hidden_states(*_sides(pairs), self.decode)
        return {
            number: HiddenStates(*self._labelled(lines[number][0], *pairs[number]), *arrays)
            for number, arrays in zip(pairs, found, strict=True)
        }

    def attention(self, text: str, target: str | None) -> Attention:
        pairs = self._encoded({1: (text, clean_target(target or ""))})
        most = min([_MOST_ATTENDED, *self.position_limits])
        if target is None and len(pairs[1][0]) <= most:
            pairs = self._translated(pairs)
        if (size := max(map(len, pairs[1]))) > most:
            raise UserError(f"A side has {size:,} subwords. Attention shows {most} at most.")
        weights = self.inference.attention(*pairs[1], self.decode)
        maps = weights["encoder"], weights["decoder"], weights["cross"]
        return Attention(*self._labelled(text, *pairs[1]), *maps)

    def _encoded(self, lines: Mapping[int, Pair]) -> _Encoded:
        vocabulary = self.vocabulary
        texts = [clean(s) for s, _ in lines.values()], [t for _, t in lines.values()]
        ids = vocabulary.encode_source(texts[0]), vocabulary.encode_target(texts[1])
        for side in 0, 1:
            numbered = list(zip(lines, texts[side], ids[side], strict=True))
            warn_of_lost_characters(vocabulary, numbered, side)
        return dict(zip(lines, zip(*ids, strict=True), strict=True))

    def _within(self, usual: int, pairs: _Encoded, result: str) -> _Encoded:
        """The pairs whose sides fit in `usual` tokens, or else in `decode.max_length`."""
        most = min([max(usual, self.decode.max_length), *self.position_limits])
        kept = {number: pair for number, pair in pairs.items() if max(map(len, pair)) <= most}
        if too_long := [number for number in pairs if number not in kept]:
            warn(
                f"{name_lines(too_long)}: no {result}, as a side has over {most:,} "
                "subwords. Split such pairs, or raise `decode.max_length` above that."
            )
        return kept

    def _translated(self, pairs: _Encoded) -> _Encoded:
        given = self.vocabulary.target_marks
        queries = [Query(ids, given=given) for ids, _ in pairs.values()]
        found = hypotheses(self.inference, queries, self.decode)
        return {
            number: (pairs[number][0], [*given, *best.ids, self.vocabulary.end_id])
            for number, (best, *_) in zip(pairs, found, strict=True)
        }

    def _labelled(self, text: str, source: Ids, target: Ids) -> tuple[str, str, list, list]:
        """A pair as its two texts, and then as its two lists of pieces."""
        vocabulary = self.vocabulary
        texts = clean(text), vocabulary.decode_target(target)
        return *texts, vocabulary.labels(source), vocabulary.labels(target)


def _sides(pairs: _Encoded) -> tuple[list[Ids], list[Ids]]:
    return [source for source, _ in pairs.values()], [target for _, target in pairs.values()]


def numbered_chunks(
    sentences: Iterable[str], partners: str | Iterable[str], kind: str, size: int
) -> Iterator[dict[int, Pair]]:
    """Each sentence with its partner, under its number from 1, `size` of them at a time.

    `kind` is what a partner is: "prefix" or "target". A string is the partner of every sentence.
    Both texts are clean, but still have their no-break spaces.
    """
    if not isinstance(sentences, Iterable):
        raise UserError(f"Give a sentence or a list of sentences, not {sentences!r}.")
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
        return clean_target(text)

    numbered = (
        (n, (checked(sentence, f"Sentence {n}"), checked(partner, f"{kind.title()} {n}")))
        for n, (sentence, partner) in enumerate(pairs, 1)
    )
    return iter(lambda: dict(itertools.islice(numbered, size)), {})
