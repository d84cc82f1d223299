"""Finds a language among the codes of a published model, such as NLLB's deu_Latn."""

import difflib
import functools

from tx.config.languages import (
    any_language,
    same_language,
    same_variety,
    standard_name,
    usual_script,
)
from tx.errors import UserError

_SUGGESTED = 4
_FARTHEST = 25  # In the CLDR's distances: readers of one language mostly understand the other.


@functools.lru_cache(256)
def code_for(name: str, codes: tuple[str, ...], setting: str) -> str:
    """The code that a name means. Without a script, a name means the usual one, or the only one.

    Raises:
        UserError: There is none. The message offers the nearest codes, as values of `setting`.
    """
    found = _meant(name, codes)
    if len(found) == 1:
        return found[0]
    if nearest := (found or _nearest(name, codes))[:_SUGGESTED]:
        offer = "the nearest that it has: " + ", ".join(f"{c} ({in_english(c)})" for c in nearest)
    else:
        offer = f"a related one that it has: {', '.join(sorted(codes))}"
    advice = " Or fine-tune it, which adds the language." * bool(new_code(name, codes))
    raise UserError(f"This model has no language {name}. As `{setting}`, give {offer}.{advice}")


def new_code(name: str, codes: tuple[str, ...]) -> str | None:
    """For a real language that these codes lack, one in their style: bzd_Latn, or bzd."""
    from langcodes import Language

    if _meant(name, codes) or not (language := any_language(name)):
        return None
    if _members(language, codes):  # Which of them is meant is for the user to say.
        return None
    code = f"{Language.get(language).to_alpha3()}_{usual_script(name) or 'Latn'}"
    is_like_nllbs = any("_" in each for each in codes) and _meant(name, (code,))
    return code if is_like_nllbs and code not in codes else standard_name(name)


def related_codes(name: str, codes: tuple[str, ...]) -> list[str]:
    """A few that are near a real language, if any are."""
    return _nearest(name, codes)[:_SUGGESTED] if any_language(name) else []


def _members(macrolanguage: str, codes: tuple[str, ...]) -> list[str]:
    """NLLB has Pashto only as Southern Pashto."""
    from langcodes.data_dicts import MACROLANGUAGES

    return [code for code in codes if MACROLANGUAGES.get(any_language(code) or "") == macrolanguage]


def _meant(name: str, codes: tuple[str, ...]) -> list[str]:
    standard, script = standard_name(name), usual_script(name)
    varieties = [code for code in codes if same_variety(code, name)]
    return (
        [code for code in varieties if standard_name(code) == standard]
        or [code for code in varieties if usual_script(code) == script]
        or (varieties if standard == any_language(name) else [])
    )


def _nearest(name: str, codes: tuple[str, ...]) -> list[str]:
    """The language in other scripts, else its dialects and neighbours, else like spellings."""
    from langcodes import tag_distance

    if not (language := any_language(name)):
        spellings = {s.casefold(): code for code in codes for s in (code, in_english(code))}
        alike = difflib.get_close_matches(name.casefold(), spellings, _SUGGESTED, cutoff=0.7)
        return list(dict.fromkeys(spellings[each] for each in alike))
    if same := [code for code in codes if same_language(code, name)]:
        return same
    dialects = [code for code in codes if in_english(language) in in_english(code).split()]
    distances = {code: tag_distance(language, any_language(code) or "und") for code in codes}
    near = [
        code for code in sorted(codes, key=distances.__getitem__) if distances[code] < _FARTHEST
    ]
    return list(dict.fromkeys([*_members(language, codes), *dialects, *near]))


def in_english(code: str) -> str:
    from langcodes import Language

    return Language.get(language).display_name() if (language := any_language(code)) else code
