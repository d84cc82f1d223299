"""Translates all of each line: by sentences, in parts that fit, copying what has no word."""

import heapq
import itertools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tx.config.sections import DecodeConfig
from tx.data.sentences import join_sentences, split_sentences, split_to_fit, wordless
from tx.data.text import Pair, clean
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.runtime.messages import warn
from tx.translation.hypotheses import Hypothesis, hypotheses
from tx.translation.inference import Ids, Inference, Query

_NAMED = 10  # Lines or characters in one warning.


class _Part(NamedTuple):
    """A stretch of a line, which is translated by itself or else copied."""

    line: int
    text: str
    query: Query | None


@dataclass(frozen=True)
class LineTranslator:
    inference: Inference
    vocabulary: Vocabulary  # It marks each source with the direction.
    decode: DecodeConfig
    language: str | None  # The source's.

    def __call__(self, lines: Mapping[int, Pair]) -> list[list[Hypothesis]]:
        """The translations of each numbered line and prefix. A blank line has none.

        Both are clean as targets are, so that what is copied keeps its no-break spaces.
        """
        parts = list(self._parts({n: pair for n, pair in lines.items() if pair[0]}))
        asked = [(part, part.query) for part in parts if part.query]
        warn_of_lost_characters(
            self.vocabulary, [(part.line, part.text, q.source) for part, q in asked]
        )
        found = hypotheses(self.inference, [query for _, query in asked], self.decode)
        best = [(p.line, q.size, each[0].ids) for (p, q), each in zip(asked, found, strict=True)]
        limit, unknown_id = self.inference.limit, self.vocabulary.unknown_id
        self._warn_of_limit(
            [n for n, size, ids in best if len(ids) + 1 >= limit(size, self.decode)]
        )
        if spoilt := [number for number, _, ids in best if unknown_id in ids]:
            warn(f"{name_lines(spoilt)}: a character is missing that the model cannot write.")
        translated = iter(found)
        by_line: dict[int, list[list[Hypothesis]]] = {number: [] for number in lines}
        for part in parts:
            by_line[part.line].append(next(translated) if part.query else self._copy(part.text))
        return [_joined(lists, self.decode) for lists in by_line.values()]

    def prefix_ids(self, prefix: str) -> Ids:
        vocabulary, most = self.vocabulary, self.decode.max_length
        ids = self._written(prefix) if prefix else []
        if vocabulary.unknown_id in ids:
            raise UserError(f"The prefix {prefix[:40]!r} has a character that this model lacks.")
        if len(ids) >= most:
            raise UserError(
                f"The prefix {prefix[:40]!r} has {len(ids):,} subwords, which leaves no room "
                f"within `decode.max_length`={most}."
            )
        return ids

    def _written(self, target: str) -> list[int]:
        """Its ids as a hypothesis has them, with neither a language's token nor the end token."""
        return self.vocabulary.encode_target([target])[0][len(self.vocabulary.target_marks) : -1]

    def _query(self, source: Ids, prefix: str) -> Query:
        return Query(source, self.prefix_ids(prefix), given=self.vocabulary.target_marks)

    def _parts(self, lines: Mapping[int, Pair]) -> Iterator[_Part]:
        sentences = [
            (number, *pair)
            for number, (line, prefix) in lines.items()
            for pair in _with_prefixes(self._sentences(line), prefix)
        ]
        sources = self.vocabulary.encode_source([clean(t) for _, t, _ in sentences])
        too_long = []
        for (number, text, prefix), source in zip(sentences, sources, strict=True):
            if not prefix and wordless(text) not in (None, *self.inference.trained_on.translates):
                yield _Part(number, text, None)
            elif len(source) <= self._room:
                yield _Part(number, text, self._query(source, prefix))
            else:
                too_long.append(number)
                yield from self._fitting_parts(number, clean(text), prefix)
        if too_long:
            warn(
                f"{name_lines(too_long)}: too long for `decode.max_length`="
                f"{self.decode.max_length}, and so translated in parts."
            )

    def _sentences(self, line: str) -> list[str]:
        most = {"true": 1, "false": None, "auto": self.inference.trained_on.sentences}[
            self.decode.split
        ]
        if most is None:
            return [line]
        sentences = split_sentences(line, self.language)
        return sentences if len(sentences) > most else [line]

    @property
    def _room(self) -> int:
        """The longest source that fits, and whose translation can be expected to."""
        most, trained_on = self.decode.max_length, self.inference.trained_on
        return min(max(int(most / trained_on.length_ratio), trained_on.longest_source), most)

    def _fitting_parts(self, number: int, text: str, prefix: str) -> Iterator[_Part]:
        encode = self.vocabulary.encode_source
        texts = split_to_fit(text, self.language, lambda part: len(encode([part])[0]) <= self._room)
        for part, source in zip(texts, encode(texts), strict=True):
            yield _Part(number, part, self._query(source, prefix))
            prefix = ""

    def _copy(self, text: str) -> list[Hypothesis]:
        """It is certain, and so every sample is the same."""
        ids = self._written(text)
        copy = Hypothesis(text, score=100.0 if self.decode.mbr else 0.0, log_prob=0.0, ids=ids)
        return [copy] * (self.decode.nbest or 1) if _lists_samples(self.decode) else [copy]

    def _warn_of_limit(self, lines: list[int]) -> None:
        if lines:
            count, extra = len(set(lines)), self.decode.extra_length
            unset = "" if extra is None else f" from {extra}, or set it to null"
            warn(
                f"{count:,} translation{'s' * (count > 1)} reached the length limit, and may be "
                f"cut short ({name_lines(lines).lower()}). Unless the model repeats itself there, "
                f"raise `decode.extra_length`{unset}; `decode.max_length`="
                f"{self.decode.max_length} is a limit too."
            )


def warn_of_lost_characters(
    vocabulary: Vocabulary, texts: Sequence[tuple[int, str, Ids]], side: int = 0
) -> None:
    """Each text comes with its line's number and its ids. Side 0 is the source, 1 the target."""
    spoilt = [(line, text) for line, text, ids in texts if vocabulary.unknown_id in ids]
    if numbers := [line for line, _ in spoilt]:
        lost = dict.fromkeys(c for _, text in spoilt for c in vocabulary.lacking(text, side))
        warn(
            f"{name_lines(numbers)}: the model cannot {('read', 'write')[side]} "
            f"{_some(list(map(repr, lost)), 4 * _NAMED)}, which its vocabulary lacks."
        )


def name_lines(numbers: Sequence[int]) -> str:
    """As a warning begins: "Line 3", or "Lines 3, 5"."""
    distinct = list(map(str, dict.fromkeys(numbers)))
    return f"Line{'s' * (len(distinct) > 1)} {_some(distinct, _NAMED)}"


def _some(names: list[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _with_prefixes(sentences: list[str], prefix: str) -> Iterator[Pair]:
    """The prefix's first sentence begins the first translation, and so on."""
    starts = split_sentences(prefix, None) if len(sentences) > 1 and prefix else [prefix]
    if len(starts) > len(sentences):
        starts[len(sentences) - 1 :] = [join_sentences(starts[len(sentences) - 1 :])]
    return itertools.zip_longest(sentences, starts, fillvalue="")


def _lists_samples(decode: DecodeConfig) -> bool:
    return decode.sample and not decode.mbr


def _joined(lists: list[list[Hypothesis]], decode: DecodeConfig) -> list[Hypothesis]:
    """A line's translations from those of its parts: the nth samples, or the best combinations."""
    if len(lists) < 2:
        return lists[0] if lists else []
    count = decode.nbest or 1
    choices = zip(*lists, strict=True) if _lists_samples(decode) else _best_choices(lists, count)
    return [
        Hypothesis(
            text=join_sentences(part.text for part in parts),
            score=statistics.fmean(part.score for part in parts),
            log_prob=sum(part.log_prob for part in parts),
            ids=[token for part in parts for token in part.ids],
        )
        for parts in choices
    ]


def _best_choices(lists: list[list[Hypothesis]], count: int) -> Iterator[list[Hypothesis]]:
    """The ways to take one from each list that have the highest sums of scores, best first."""
    best: list[tuple[float, Any]] = [(0.0, None)]  # Each sum, with its choices as a linked list.
    for options in reversed(lists):
        longer = ((total + one.score, (one, rest)) for total, rest in best for one in options)
        best = heapq.nlargest(count, longer, key=lambda way: way[0])
    for _, rest in best:
        parts = []
        while rest:
            one, rest = rest
            parts.append(one)
        yield parts
