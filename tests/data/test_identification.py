import codecs

import pytest

from tests.sentences import CHINESE, ENGLISH, GERMAN, PINYIN, RUSSIAN
from tx.data.identification import contradicts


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
