"""sacreBLEU's sentence chrF between every two of some texts, by matrix products."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float


def pairwise_chrf(texts: Sequence[str]) -> Float[np.ndarray, "translations references"]:
    from tx.evaluation.counts import character_ngrams, f_score  # It loads sacreBLEU.

    by_text = [character_ngrams(text) for text in texts]
    shared = np.stack([_shared(counts) for counts in zip(*by_text, strict=True)])
    sizes = np.diagonal(shared, axis1=1, axis2=2)
    # An order that either text is too short for is left out of the mean.
    orders = np.maximum(((sizes[:, :, None] > 0) & (sizes[:, None] > 0)).sum(axis=0), 1)
    precision = (shared / np.maximum(sizes, 1)[:, :, None]).sum(axis=0) / orders
    return f_score(precision, precision.T)


def _shared(counts: Sequence[Counter[str]]) -> Float[np.ndarray, "texts texts"]:
    """Σ min(a's count, b's count) over the n-grams: each repeat has a column of its own."""
    columns: dict[tuple[str, int], int] = {}
    rows = [
        [columns.setdefault((gram, i), len(columns)) for gram, n in own.items() for i in range(n)]
        for own in counts
    ]
    has = np.zeros((len(rows), len(columns)))
    for row, own in zip(has, rows, strict=True):
        row[own] = 1
    return has @ has.T
