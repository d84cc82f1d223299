"""What a language is: its names, codes and scripts, and whether a text is in it."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import regex

LATIN = "Latn"
_COMMON = 100_000  # Speakers. The codes and names of rarer languages are more often other words.
_ALIASES = {"cn": "zh", "jp": "ja", "cz": "cs", "汉语": "zh", "漢語": "zh"}
_SHORTER = {"fil": "tl", "nb": "no"}  # Corpora use either for one language.
# The registry has these codes too, but in a corpus they mean something else.
_JARGON = {"src", "tgt", "trg", "ref", "hyp", "dev", "val", "tok", "bpe", "raw", "txt", "in", "new"}
_NAME = re.compile(r"(?P<base>[^-_@(]+?)(?:[-_@](?P<subtags>[\w-]+)| ?\((?P<remark>.+)\))?")
_UNICODE_SCRIPTS = {
    "Hans": ["Hani"],
    "Hant": ["Hani"],
    "Jpan": ["Hani", "Hira", "Kana"],
    "Kore": ["Hang", "Hani"],
}
_LETTER = regex.compile(r"[\p{L}\p{M}]")
_WORD = regex.compile(r"[\p{L}\p{M}]{2,}")
_PHONETIC = re.compile("[ˈˌːɪʊʃʒɹ]")
_SAMPLE = 100  # Lines that are identified.
_POOL = 12  # Words of a list that are identified about as well as a sentence.
_ENOUGH = 10  # Lines without which a text is not said to be in another language.


class _Tag(NamedTuple):
    code: str
    script: str | None = None
    region: str | None = None
    is_plain: bool = True  # Not so for zh-pinyin, whose spelling is anyone's guess.


@functools.lru_cache(4096)
def _tag(name: str) -> _Tag | None:
    name = name.strip().casefold()
    if not (match := _NAME.fullmatch(name)) or not (base := _base(match["base"])):
        return _base(name)  # Some names have a hyphen.
    code, script, region, _ = base
    is_plain = True
    for subtag in re.split("[-_]", match["subtags"] or match["remark"] or ""):
        if found := _script(subtag):
            script = found
        elif re.fullmatch(r"[a-z]{2}|419", subtag):
            region = None if subtag == "xx" else subtag.upper()  # mBART has en_XX.
        elif subtag:
            is_plain = False
    return _Tag(code, script, region, is_plain)


def _base(name: str) -> _Tag | None:
    from langcodes import Language, tag_is_valid

    name = _ALIASES.get(name, name)
    if name in _JARGON:
        return None
    is_code = re.fullmatch("[a-z]{2,3}", name) and tag_is_valid(name)
    if not (tag := name if is_code else _named("language", name)):
        return None
    language = Language.get(tag)
    if len(language.language or "") > 2:
        language = language.prefer_macrolanguage()
    code = language.language
    return _Tag(_SHORTER.get(code, code), language.script, language.territory) if code else None


def _script(name: str) -> str | None:
    from langcodes import tag_is_valid

    if re.fullmatch("[a-z]{4}", name) and tag_is_valid(f"und-{name}"):
        return name.title()
    return _named("script", name)


def _named(category: str, name: str) -> str | None:
    """The code for exactly this name, in any language. `langcodes.find` takes a prefix for it."""
    from language_data.names import normalize_name

    name = normalize_name(name)
    tries = (_names(category, language) for language in ("en", "und"))
    return next((trie[name][0].decode() for trie in tries if name in trie), None)


@functools.cache
def _names(category: str, language: str) -> Any:
    from language_data.names import load_trie
    from language_data.util import data_filename

    return load_trie(data_filename(f"trie/{language}/name_to_{category}.marisa"))


def any_language(name: str) -> str | None:
    """The shortest code of any registered language or group, however rare: bzd for Bribri."""
    return tag.code if (tag := _tag(name)) else None


def known_language(name: str) -> str | None:
    """The shortest code of a common language: de for deu, German, Deutsch, de-AT or deu_Latn.

    A group such as gem is none, and nor is a language so rare that its name more likely
    means something else, such as Even.
    """
    code = any_language(name)
    return code if code and (len(code) == 2 or speakers(code) >= _COMMON) else None


@functools.cache
def speakers(code: str) -> int:
    from langcodes import Language

    return Language.get(code).speaking_population()


def main_language(region: str) -> str | None:
    """The language that most people speak in a country: pt for BR."""
    from langcodes import Language

    country = Language.make(territory=region.upper())
    return country.maximize().language if country.is_valid() else None


def same_language(a: str, b: str) -> bool:
    """Whether two names or codes mean one language, or else are the same word."""
    return (any_language(a) or a.strip().casefold()) == (any_language(b) or b.strip().casefold())


def same_variety(a: str, b: str) -> bool:
    """As `same_language`, but not if they state different regions or scripts: zh-TW, zho_Hans."""
    first, second = _tag(a), _tag(b)
    if not first or not second or first.code != second.code:
        return same_language(a, b)
    if first.region and second.region and first.region != second.region:
        return False
    both_qualified = all(tag.script or tag.region for tag in (first, second))
    return not both_qualified or usual_script(a) == usual_script(b)


def usual_script(language: str) -> str | None:
    """The ISO 15924 code of the script that the name states, or else of the usual one."""
    from langcodes import Language

    tag = _tag(language)
    if not tag or not (tag.script or tag.is_plain):
        return None
    return tag.script or Language.make(tag.code, territory=tag.region).maximize().script


def script_pattern(script: str) -> str:
    """What matches the script's characters inside the brackets of a `regex` pattern."""
    pattern = "".join(rf"\p{{scx={name}}}" for name in _UNICODE_SCRIPTS.get(script, [script]))
    try:
        regex.compile(pattern)
    except regex.error:  # Not every script is in Unicode.
        return ""
    return pattern


@functools.cache
def _scripts_in_use(rare_too: bool) -> dict[str, set[str]]:
    """Every script of each language, by the CLDR: Uzbek has three. langcodes tells only one."""
    from xml.etree import ElementTree

    from language_data.util import data_filename

    scripts: dict[str, set[str]] = {}
    for entry in ElementTree.parse(data_filename("supplementalData.xml")).findall("languageData/*"):
        if rare_too or entry.get("alt") != "secondary":
            scripts.setdefault(entry.attrib["type"], set()).update(entry.get("scripts", "").split())
    return scripts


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
    tag, usual = _tag(language), usual_script(language)
    if not tag or not usual or not known_language(language):
        return None
    others = () if tag.script else _scripts_in_use(rare_too).get(tag.code, ())
    share = script_share(sorted({usual, *others}), texts)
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
    sample = prose[:: 1 + (len(prose) - 1) // _SAMPLE]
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
