"""Metrics as counts for each sentence, from whose sum a corpus's score follows.

Resampling a test set then only adds up rows. The scores are sacreBLEU's, and a test holds that.
"""

import string
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.helpers import extract_all_char_ngrams, extract_word_ngrams

from tx.evaluation.metrics import References
from tx.evaluation.tokenizers import bleu_metric

Counts = Float[np.ndarray, "rows counts"]  # A row is a sentence's, or the sum of a corpus's.


class Summed(Protocol):
    def scores(self, totals: Counts) -> Float[np.ndarray, " rows"]:
        """The score of each corpus, from the sum of its rows."""


class CountedMetric(Summed, Protocol):
    def counts(self, translations: Sequence[str], references: References) -> Counts:
        """One row for each sentence."""


def counted(metric: str, tokenizer: str) -> CountedMetric:
    """One of the built-in metrics."""
    if metric == "bleu":
        return CountedBleu(tokenizer)
    return CountedTer() if metric == "ter" else CountedChrf(word_order=metric.count("+"))


class CountedBleu:
    """A row has the two lengths, the matched n-grams of each order, and all n-grams of each."""

    def __init__(self, tokenizer: str) -> None:
        self._metric = bleu_metric(tokenizer)

    def counts(self, translations: Sequence[str], references: References) -> Counts:
        results = (
            self._metric.corpus_score([translation], [[each] for each in own])
            for translation, own in zip(translations, _by_sentence(references), strict=True)
        )
        return np.array([[r.sys_len, r.ref_len, *r.counts, *r.totals] for r in results], float)

    def scores(self, totals: Counts) -> Float[np.ndarray, " rows"]:
        orders, smoothing = self._metric.max_ngram_order, self._metric.smooth_method
        results = (
            BLEU.compute_bleu(grams[:orders], grams[orders:], int(length), int(wanted), smoothing)
            for length, wanted, *grams in totals.tolist()
        )
        return np.minimum([result.score for result in results], 100.0)


class CountedChrf:
    """For each order, a row has the translation's n-grams, the reference's, and those of both."""

    def __init__(self, word_order: int = 0) -> None:
        self._word_orders = range(1, word_order + 1)

    def counts(self, translations: Sequence[str], references: References) -> Counts:
        rows = []
        for translation, own in zip(translations, _by_sentence(references), strict=True):
            grams = self._ngrams(translation)
            options = [_overlap(grams, self._ngrams(reference)) for reference in own]
            # Of several references, chrF takes the one that suits this sentence best.
            rows.append(options[self.scores(np.array(options)).argmax() if len(own) > 1 else 0])
        return np.array(rows, float)

    def scores(self, totals: Counts) -> Float[np.ndarray, " rows"]:
        written, wanted, matched = totals.reshape(len(totals), -1, 3).T
        is_used = (written > 0) & (wanted > 0)  # Else a side is too short for this order.
        orders = np.maximum(is_used.sum(axis=0), 1)
        precision, recall = (
            (matched / np.where(is_used, whole, np.inf)).sum(axis=0) / orders
            for whole in (written, wanted)
        )
        return np.minimum(f_score(precision, recall), 100.0)

    def _ngrams(self, text: str) -> list[Counter[str]]:
        words = list(_words(text)) if self._word_orders else []
        return character_ngrams(text) + [extract_word_ngrams(words, n) for n in self._word_orders]


class CountedTer:
    """A row has the edits, and the mean length of the references."""

    def counts(self, translations: Sequence[str], references: References) -> Counts:
        results = map(TER().sentence_score, translations, _by_sentence(references))
        return np.array([[result.num_edits, result.ref_length] for result in results], float)

    def scores(self, totals: Counts) -> Float[np.ndarray, " rows"]:
        edits, length = totals.T
        return 100 * np.divide(edits, length, out=np.sign(edits), where=length > 0)


class Mean:
    """A row has a sum, and the number of sentences in it."""

    def scores(self, totals: Counts) -> Float[np.ndarray, " rows"]:
        return totals[:, 0] / np.maximum(totals[:, 1], 1e-9)


class MeanOfSets:
    """A row has the counts of one test set after the other's, `widths` of them."""

    def __init__(self, metrics: Sequence[Summed], widths: Sequence[int]) -> None:
        self._metrics, self._borders = metrics, np.cumsum(widths)[:-1]

    def scores(self, totals: Counts) -> Float[np.ndarray, " rows"]:
        by_set = zip(self._metrics, np.split(totals, self._borders, axis=1), strict=True)
        return np.mean([metric.scores(own) for metric, own in by_set], axis=0)


def _words(text: str) -> Iterator[str]:
    """chrF++ parts one mark from a word: that at its end, or else that at its start."""
    for word in text.split():
        if len(word) > 1 and word[-1] in string.punctuation:
            yield from (word[:-1], word[-1])
        elif len(word) > 1 and word[0] in string.punctuation:
            yield from (word[0], word[1:])
        else:
            yield word


def f_score(precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    """chrF from 0 to 100: the harmonic mean in which recall weighs β² times as much."""
    weight = CHRF.BETA**2
    return 100 * (
        (1 + weight) * precision * recall / np.maximum(weight * precision + recall, 1e-16)
    )


def _by_sentence(references: References) -> list[list[str]]:
    return [[text for text in own if text is not None] for own in zip(*references, strict=True)]


def character_ngrams(text: str) -> list[Counter[str]]:
    return extract_all_char_ngrams(text, CHRF.CHAR_ORDER)


def _overlap(translation: list[Counter[str]], reference: list[Counter[str]]) -> list[int]:
    row = []
    for written, wanted in zip(translation, reference, strict=True):
        matched = sum(min(written[gram], wanted[gram]) for gram in written.keys() & wanted.keys())
        row += [written.total() if wanted else 0, wanted.total(), matched]
    return row
