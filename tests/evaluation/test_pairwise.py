import numpy as np
from hypothesis import given, settings, strategies
from sacrebleu.metrics import CHRF

from tx.evaluation.pairwise import pairwise_chrf


@settings(max_examples=60, derandomize=True, deadline=None)
@given(strategies.lists(strategies.text("ab 傘", max_size=14), min_size=1, max_size=5))
def test_it_is_sacrebleus_sentence_chrf(texts):
    expected = [[CHRF().sentence_score(a, [b]).score for b in texts] for a in texts]
    np.testing.assert_allclose(pairwise_chrf(texts), expected, atol=1e-9)
