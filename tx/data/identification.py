"""Which language some texts are in, judged by their script and by py3langid."""

import functools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import regex

from tx.config.languages import (
    LATIN,
    any_language,
    known_language,
    script_pattern,
    scripts_of,
    usual_script,
)

_LETTER = regex.compile(r"[\p{L}\p{M}]")
_WORD = regex.compile(r"[\p{L}\p{M}]{2,}")
_PHONETIC = re.compile("[ˈˌːɪʊʃʒɹ]")
_SAMPLE = 100  # Lines that are identified.
_POOL = 12  # Words of a list that are identified about as well as a sentence.
_ENOUGH = 10  # Lines without which a text is not said to be in another language.
_JUDGED = 200  # Characters of a sentence.
_ODDS = 30  # Against its language, above which a sentence is in another.


def script_share(scripts: Sequence[str], texts: Sequence[str]) -> float | None:
    """The share of the texts with letters of which a fifth or more are in these scripts."""
    pattern = "".join(map(script_pattern, scripts))
    lettered = [found for text in texts if (found := "".join(_LETTER.findall(text[:200])))]
    if not pattern or not lettered:
        return None
    own = regex.compile(f"[{pattern}]")
    return sum(len(own.findall(text)) >= len(text) / 5 for text in lettered) / len(lettered)


def in_script_of(language: str, texts: Sequence[str], *, rare_too: bool = False) -> bool | None:
    """Whether the texts are in a script of the language. None if that cannot be told."""
    share = script_share(scripts_of(language, rare_too=rare_too), texts)
    return None if share is None or 0.2 < share < 0.6 else share >= 0.6


def is_latin(texts: Sequence[str]) -> bool:
    """Whether the texts could be any language's, romanised."""
    return (script_share([LATIN], texts) or 0) > 0.5


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _is_prose(text: str) -> bool:
    """Words, numbers, spelt-out letters, phonetics and program code tell no language."""
    words = _WORD.findall(text)
    letters = sum(map(len, words))
    is_long = len(words) >= 3 or len(text.encode()) >= 25
    return (
        is_long and letters >= 0.65 * len(text) and not (text.isupper() or _PHONETIC.search(text))
    )


def pooled(texts: Sequence[str]) -> list[str]:
    """The words of short texts, dealt into lines that can be identified. Few texts give none."""
    distinct = dict.fromkeys(text[:300] for text in texts)
    words = [word for text in distinct for word in _WORD.findall(text)]
    lines = max(3, len(words) // _POOL) if len(distinct) >= _ENOUGH else 0
    return [" ".join(words[start::lines]) for start in range(lines)]


@functools.lru_cache(16)
def _guesses(texts: tuple[str, ...]) -> list[list[str]]:
    """The three likeliest languages of each different sentence, or nothing if few are prose."""
    distinct = list(dict.fromkeys(text[:300] for text in texts if text.strip()))
    prose = list(filter(_is_prose, distinct))
    if len(prose) < max(3, len(distinct) / 10):
        return []
    sample = prose[:: math.ceil(len(prose) / _SAMPLE)]
    ranks = (_identifier().rank(text)[:3] for text in sample)
    return [[any_language(label) or label for label, _ in rank] for rank in ranks]


def likeness(language: str, texts: Sequence[str]) -> float | None:
    """The share of the sentences that are identified as this language, or None if none can be."""
    code = known_language(language)
    if not code or not (guesses := _guesses(tuple(texts))):
        return None
    if code not in map(any_language, _identifier().labels):
        return None
    return sum(guess[0] == code for guess in guesses) / len(guesses)


def identified(texts: Sequence[str]) -> str | None:
    """The language that nearly all of the sentences are identified as, if there is one."""
    guesses = _guesses(tuple(texts))
    for code, votes in Counter(guess[0] for guess in guesses).most_common(1):
        if votes >= 0.8 * len(guesses) and code != "zxx":  # The code for no language.
            return code
    return None


def contradicts(language: str, texts: Sequence[str]) -> bool:
    """Whether the texts are plainly not in the language, by their script or by identification.

    False wherever that cannot be told: for a language that the identifier does not know, for its
    close relatives, and for text that is short, mixed, romanised or no language at all.
    """
    fits = in_script_of(language, texts, rare_too=True)
    if fits is None or len(set(texts)) < _ENOUGH:
        return False
    if not fits:
        return not is_latin(texts)
    if is_latin(texts) and usual_script(language) != LATIN:
        return False
    if likeness(language, texts) is None or not identified(texts):
        return False
    guesses = _guesses(tuple(texts))
    near = sum(known_language(language) in guess for guess in guesses)
    return len(guesses) >= _ENOUGH and near < 0.25 * len(guesses)


def can_judge(language: str, texts: Sequence[str]) -> bool:
    """Whether the identifier knows the language, and finds it in enough of these texts."""
    share = likeness(language, texts)
    return bool(_labels(language)) and (share is None or share >= 1 / 3)


def is_in_another_language(text: str, language: str) -> bool:
    """Whether one sentence plainly is. A short one gets the benefit of the doubt."""
    text, labels = text[:_JUDGED], _labels(language)
    label, confidence = _identifier().classify(text)
    if label in labels:
        return False
    if not _is_prose(text):  # Then only its script can tell.
        return in_script_of(language, [text], rare_too=True) is False and not is_latin([text])
    return _ODDS * sum(p for each, p in _identifier().rank(text) if each in labels) < confidence


@functools.cache
def _labels(language: str) -> frozenset[str]:
    code = known_language(language)
    return frozenset(each for each in _identifier().labels if code and any_language(each) == code)
