"""From sources to lists of translations, in whichever way `decode.*` asks for."""

import dataclasses
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from tx.config.sections import DecodeConfig
from tx.evaluation.pairwise import pairwise_chrf
from tx.translation.inference import Candidate, Inference, Query


class Hypothesis(NamedTuple):
    """One translation in an n-best list, as `translator.nbest` returns them.

    Attributes:
        text: The translation.
        score: What the list is ranked by: `log_prob` over the length penalty or, under
            `decode.mbr`, the mean chrF against the other candidates and itself.
        log_prob: The model's log-probability of it in nats, end token included.
        ids: Its subwords' ids, without the end token.

    Example:
        >>> best, second = translator.nbest("I am a student.", 2)
        >>> best.text, best.log_prob - second.log_prob
    """

    text: str
    score: float
    log_prob: float
    ids: list[int]


def hypotheses(
    inference: Inference, queries: Sequence[Query], decode: DecodeConfig
) -> list[list[Hypothesis]]:
    """`decode.nbest` for each query, or else one."""
    find = _samples if decode.sample else _best
    text_of = inference.vocabulary.decode_target
    lists = (
        [Hypothesis(text_of(ids), score, log_prob, ids) for ids, score, log_prob in candidates]
        for candidates in find(inference, queries, decode, decode.mbr or decode.nbest or 1)
    )
    return [(_by_consensus(each) if decode.mbr else each)[: decode.nbest or 1] for each in lists]


def _best(
    inference: Inference, queries: Sequence[Query], decode: DecodeConfig, count: int
) -> list[list[Candidate]]:
    wide = dataclasses.replace(decode, beam=max(decode.beam, count))
    return inference.search(queries, wide, count)


def _samples(
    inference: Inference, queries: Sequence[Query], decode: DecodeConfig, count: int
) -> list[list[Candidate]]:
    """A sample's random bits follow from the seed, its number and its sentence's own tokens."""
    draws = [
        query._replace(seed=zlib.crc32(repr((decode.seed, n, *query.source)).encode()))
        for query in queries
        for n in range(count)
    ]
    found = [one for (one,) in inference.search(draws, dataclasses.replace(decode, beam=1))]
    return [found[start : start + count] for start in range(0, len(found), count)]


def _by_consensus(candidates: list[Hypothesis]) -> list[Hypothesis]:
    """Minimum Bayes risk: by mean chrF, with every candidate in turn as the reference."""
    expected = pairwise_chrf([candidate.text for candidate in candidates]).mean(axis=1).tolist()
    scored = (each._replace(score=x) for each, x in zip(candidates, expected, strict=True))
    return sorted(scored, key=lambda each: (-each.score, -each.log_prob))
