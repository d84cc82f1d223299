import codecs

import pytest

from tests.sentences import CHINESE, ENGLISH, GERMAN, PINYIN, RUSSIAN
from tx.config.languages import contradicts, known_language, same_language, same_variety


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("de", ["de", "DE", "deu", "ger", "German", "Deutsch", "de-AT", "deu_Latn", "德语"]),
        ("zh", ["cmn", "zho_Hans", "中文", "汉语", "Mandarin", "Chinese (Simplified)", "cn"]),
        ("no", ["no", "nob", "Norwegian", "Norwegian Bokmål"]),
        ("gn", ["grn", "gug", "Guarani"]),
        ("yo", ["yor", "Yoruba"]),
        ("tl", ["tgl", "fil", "Tagalog"]),
        ("sr", ["srp_Cyrl", "sr@latin"]),
        ("ceb", ["ceb", "Cebuano"]),
        (None, ["tok", "src", "tgt", "dev", "val", "raw", "bpe", "Even", "Are", "Index", "Label"]),
        (None, ["gem", "ROMANCE", "mul", "und", "zls", "", "-", "42", "Germane", "English tea"]),
    ],
)
def test_names_and_codes(code, names):
    assert {name: known_language(name) for name in names} == dict.fromkeys(names, code)


def test_rare_languages_and_other_words_are_compared_too():
    assert same_language("Bribri", "bzd")
    assert same_language("Digits", "digits")
    assert not same_language("digits", "sorted")
    assert not same_language("src", "sc")
    assert not same_language("yue", "zh")


def test_varieties():
    assert same_language("zh-TW", "zh-CN")
    for a, b in [("zh", "zh-TW"), ("zh-TW", "zho_Hant"), ("en_XX", "en-GB"), ("deu_Latn", "de-AT")]:
        assert same_variety(a, b)
    for a, b in [("pt-BR", "pt_PT"), ("zh-TW", "Chinese (Simplified)"), ("sr-Latn", "srp_Cyrl")]:
        assert not same_variety(a, b)


@pytest.mark.parametrize(
    ("language", "texts"), [("en", CHINESE), ("zh", RUSSIAN), ("en", GERMAN), ("fi", ENGLISH)]
)
def test_another_script_or_language_contradicts(language, texts):
    assert contradicts(language, texts)


QUIET = {
    "right": ("de", GERMAN),
    "unknown to the identifier": ("ay", ENGLISH),
    "no language's name": ("spelling", CHINESE),
    "too little": ("en", GERMAN[:3]),
    "one line, repeated": ("en", GERMAN[:1] * 50),
    "mixed": ("en", GERMAN + ENGLISH),
    "mixed scripts": ("en", CHINESE + ENGLISH),
    "romanised": ("zh", PINYIN),
    "its other script": ("uz", [f"Мен {n} та китоб ўқидим." for n in range(20)]),
    "digits": ("en", [f"{n} 7 1 {n % 3}" for n in range(50)]),
    "letters": ("de", [" ".join(line) for line in ENGLISH]),
    "phonemes": ("en", [f"HH AH L OW W ER L D {vowel}H" for vowel in "ABCDEFGHIJKL"]),
    "a cipher": ("en", [codecs.encode(line, "rot13") for line in ENGLISH]),
    "nothing": ("en", []),
}


@pytest.mark.parametrize("case", QUIET)
def test_what_cannot_be_told_contradicts_nothing(case):
    assert not contradicts(*QUIET[case])
