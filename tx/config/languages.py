"""The names, codes and scripts of languages. `data/identification.py` judges texts."""

import functools
import re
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


def standard_name(name: str) -> str:
    """One spelling for all names of a variety: de for German, zh-Hant for zho_Hant, pt-BR."""
    tag = _tag(name)
    if not tag or not tag.is_plain:
        return name.strip().casefold()
    implied = usual_script("-".join(filter(None, [tag.code, tag.region])))
    script = None if tag.script == implied else tag.script
    return "-".join(filter(None, [tag.code, script, tag.region]))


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


def scripts_of(language: str, *, rare_too: bool = False) -> list[str]:
    """The scripts that a common language is written in, or only the one that its name states."""
    tag, usual = _tag(language), usual_script(language)
    if not tag or not usual or not known_language(language):
        return []
    others = () if tag.script else _scripts_in_use(rare_too).get(tag.code, ())
    return sorted({usual, *others})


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
