import pytest

from tx.config.languages import known_language, same_language, same_variety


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
