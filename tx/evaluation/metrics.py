"""The built-in metrics: sacreBLEU's BLEU, chrF, chrF++ and TER, as its command computes them."""

from collections.abc import Callable, Sequence
from typing import Any

from tx.config.kinds import KINDS
from tx.config.registry import register
from tx.evaluation.tokenizers import bleu_metric

References = Sequence[Sequence[str | None]]  # One list a translator; None where one gave nothing.

BUILT_IN = KINDS["metric"].built_in
_TITLES = {"bleu": "BLEU", "chrf": "chrF", "chrf++": "chrF++", "ter": "TER"}


def title(metric: str) -> str:
    return _TITLES.get(metric, metric)


def merit(metric: str, value: float) -> float:
    """The value, with a sign that makes higher better. It is its own inverse."""
    return -value if metric in ("ter", "loss") else value


def scorer(metric: str, tokenizer: str) -> Any:
    """sacreBLEU's object. Only BLEU has a use for the tokeniser."""
    from sacrebleu.metrics import CHRF, TER

    if metric == "bleu":
        return bleu_metric(tokenizer)
    return TER() if metric == "ter" else CHRF(word_order=metric.count("+"))


def corpus_score(
    metric: str, translations: Sequence[str], references: References, tokenizer: str = "13a"
) -> float:
    score = scorer(metric, tokenizer).corpus_score(translations, references).score
    return score if metric == "ter" else min(score, 100.0)


def signature(metric: str, references: References, tokenizer: str) -> str:
    """How a score is computed. Of the texts, that takes only how many references each one has."""
    counts = {sum(text is not None for text in own) for own in zip(*references, strict=True)}
    stand_ins = [["a" if i < count else None for count in counts] for i in range(max(counts))]
    (own := scorer(metric, tokenizer)).corpus_score(["a"] * len(counts), stand_ins)
    return str(own.get_signature())


def _as_part(metric: str) -> Callable[..., float]:
    def part(
        sources: list[str],
        translations: list[str],
        references: list[str],
        tokenizer: str,
        further_references: References,
    ) -> float:
        return corpus_score(metric, translations, [references, *further_references], tokenizer)

    return part


for _name in BUILT_IN:
    register("metric", _name, _as_part(_name))
