"""Corpus BLEU and chrF, by sacreBLEU."""

import re
from collections.abc import Sequence

from sacrebleu.metrics import BLEU, CHRF

References = Sequence[Sequence[str | None]]  # One list a translator; None where one gave nothing.

# Languages written without spaces. sacreBLEU's word splitters for ja and ko need further packages.
_TOKENIZERS = dict.fromkeys(["zh", "zho", "chi", "cmn", "yue", "wuu", "lzh", "chinese"], "zh")
_TOKENIZERS |= dict.fromkeys(["ja", "jpn", "ko", "kor", "th", "tha", "lo", "lao"], "char")
_TOKENIZERS |= dict.fromkeys(["km", "khm", "my", "mya", "bo", "bod"], "char")


def tokenizer_for(language: str | None, references: Sequence[str]) -> str:
    """sacreBLEU's tokeniser for a language code such as de or zh-CN, or else for this script."""
    if language and (name := _TOKENIZERS.get(re.split("[-_]", language.lower())[0])):
        return name
    text = "".join(references)
    kana, han = (len(re.findall(script, text)) for script in ("[\u3040-\u30ff]", "[\u4e00-\u9fff]"))
    if kana + han > len(text) / 3:
        return "char" if kana > han / 10 else "zh"
    return "13a"


def bleu_metric(tokenizer: str) -> BLEU:
    return BLEU(tokenize=tokenizer, force=True)  # Unless forced, it warns of tokenised text.


def bleu(translations: Sequence[str], references: References, tokenizer: str) -> tuple[float, str]:
    """The score, and the signature that says how it was computed."""
    metric = bleu_metric(tokenizer)
    score = metric.corpus_score(translations, references)  # type: ignore[arg-type]
    return min(score.score, 100.0), str(metric.get_signature())


def chrf(translations: Sequence[str], references: References) -> float:
    return CHRF().corpus_score(translations, references).score  # type: ignore[arg-type]
