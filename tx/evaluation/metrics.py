"""Corpus BLEU and chrF, by sacreBLEU."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import regex

from tx.config.languages import usual_script
from tx.config.registry import register

if TYPE_CHECKING:  # A run needs sacreBLEU only when it first validates.
    from sacrebleu.metrics import BLEU

References = Sequence[Sequence[str | None]]  # One list a translator; None where one gave nothing.

# Line_Break=SA is Thai, Lao, Khmer, Burmese and the Tai scripts. Korean has spaces, but not between
# a word and its particles. sacreBLEU's word splitters for ja and ko need further packages.
_UNSPACED = regex.compile(
    r"[\p{Line_Break=SA}\p{Hani}\p{Hira}\p{Kana}\p{Hang}\p{Tibt}\p{Yiii}\p{Java}\p{Bali}]"
)
_BY_CHARACTER = {"Jpan", "Hira", "Kana", "Kore", "Hang", "Thai", "Laoo", "Khmr", "Mymr", "Tibt"}
_HAN = {"Hans", "Hant", "Hani"}


def tokenizer_for(language: str | None, references: Sequence[str]) -> str:
    """sacreBLEU's tokeniser for the script of a language (de, Thai, zho_Hans), or of this text."""
    script = usual_script(language) if language else None
    if script in _HAN | _BY_CHARACTER:
        return "zh" if script in _HAN else "char"
    text = "".join(references)
    unspaced = "".join(_UNSPACED.findall(text))
    if len(unspaced) <= len(text) / 3:
        return "13a"
    return "zh" if len(regex.findall(r"\p{Hani}", unspaced)) >= 0.9 * len(unspaced) else "char"


def bleu_metric(tokenizer: str) -> "BLEU":
    from sacrebleu.metrics import BLEU

    return BLEU(tokenize=tokenizer, force=True)  # Unless forced, it warns of tokenised text.


def bleu(translations: Sequence[str], references: References, tokenizer: str) -> tuple[float, str]:
    """The score, and the signature that says how it was computed."""
    metric = bleu_metric(tokenizer)
    score = metric.corpus_score(translations, references)  # type: ignore[arg-type]
    return min(score.score, 100.0), str(metric.get_signature())


def bleu_signature(references: References, tokenizer: str) -> str:
    """The signature alone. Of the texts, it depends only on how many references each one has."""
    counts = {sum(text is not None for text in own) for own in zip(*references, strict=True)}
    stand_ins = [["a" if i < count else None for count in counts] for i in range(max(counts))]
    return bleu(["a"] * len(counts), stand_ins, tokenizer)[1]


def chrf(translations: Sequence[str], references: References) -> float:
    from sacrebleu.metrics import CHRF

    return CHRF().corpus_score(translations, references).score  # type: ignore[arg-type]


def _bleu_part(
    sources: list[str],
    translations: list[str],
    references: list[str],
    tokenizer: str,
    further_references: References,
) -> float:
    return bleu(translations, [references, *further_references], tokenizer)[0]


def _chrf_part(
    sources: list[str],
    translations: list[str],
    references: list[str],
    further_references: References,
) -> float:
    return chrf(translations, [references, *further_references])


register("metric", "bleu", _bleu_part)
register("metric", "chrf", _chrf_part)
