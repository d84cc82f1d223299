import random

import numpy as np
import pytest

from tx.data.sentences import join_sentences, split_sentences, split_to_fit, wordless
from tx.data.text import clean, clean_target
from tx.data.training_text import TrainingText, describe_training_text


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Dr. Lee came at 9.30 today.", "Did she?", "Yes!"]),
        ("German", ["Am 3. Oktober kam z. B. Frau Roth.", "Sie ging bald."]),
        ("zh", ["水壶很烫。", "他说：“我们走吧。”", "你呢？"]),
        (None, ["水壶很烫。", "你呢？"]),
        ("hi", ["यह गरम है।", "वह ठंडा है।"]),
        ("en", ['She said "No. Never."']),
        ("en", ['"The kettle is hot.', "We missed the ferry.", 'My boots are very wet now."']),
        ("zh", ["“水壶很烫。", "我们错过了渡船。", "我的靴子湿了，我也湿了。”"]),
        ("de", ["Im 19. Jahrhundert war es kalt.", "Er ist 30.", "Der 1. FC Köln gewann."]),
        ("fr", ["Il a reçu M. Dupont hier.", "Il pleuvait."]),
        ("hu", ["2020. május 3. volt."]),
        ("en", ['"Where are you?" Tom asked.', "So am I.", "We like Tom's.", "Go."]),
        ("zh", ["水壶很烫。", "“你好吗？”他问。"]),
        ("ja", ["水だ。", "「行こう！」と彼は言った。"]),
        ("km", ["ខ្ញុំជាសិស្ស។", "គាត់ជាគ្រូ។"]),
        ("no", ["Han ble født 3. mai.", "Det var kaldt."]),
        ("es", ["¿Vienes? preguntó ella."]),
        ("en", ["Hi there.", "how are you?", "all is well."]),
        ("en", ["a man runs .", "a dog barks ."]),
        ("en", ["He lives in 北京.", "He is 30."]),
        ("zh", ["水壶是Tom的。", "他叫Tom。", "价格是100。", "你好."]),
        ("zh", ["水壶很烫。"] * 3000),
        ("es", ["Ese fue..., ese fue un buen día."]),
        ("en", ["a sign says &quot; stop . &quot;"]),
        ("en", ["3 1 2 . 4 5 ! 6"]),
    ],
)
def test_a_line_comes_apart_into_its_sentences_and_together_again(language, sentences):
    line = ("" if "水" in sentences[0] else " ").join(sentences)
    assert split_sentences(line, language) == sentences
    assert join_sentences(sentences) == line


def test_korean_and_tokenised_chinese_keep_their_spaces():
    for sentences in ["안녕하세요.", "고맙습니다."], ["水壶 很 烫 。", "你 呢 ？"]:
        assert join_sentences(sentences) == " ".join(sentences)


def test_no_character_is_lost_however_a_line_is_split():
    draw, bits = random.Random(0), [*'aB. .!?"“”()«»。，水\u200b1', "Dr. ", "... ", "word ", "é"]
    for _ in range(400):
        if line := clean("".join(draw.choices(bits, k=draw.randrange(120)))):
            parts = split_to_fit(line, "en", lambda part: len(part) <= 9)
            assert max(map(len, parts)) <= 9
            for pieces in parts, split_sentences(line, "en"):
                assert "".join(pieces).replace(" ", "") == line.replace(" ", "")


def test_a_long_sentence_breaks_at_a_comma_before_a_space():
    parts = split_to_fit("One two, three four five six", "en", lambda part: len(part) < 20)
    assert parts == ["One two,", "three four five six"]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        *(
            ("2048", "no letter"),
            ("* * *", "no letter"),
            ("🙂", "no letter"),
            ("12 €", "no letter"),
        ),
        *(("https://example.org/a?y=~2", "address"), ("www.example.org", "address")),
        *(("<ann.lee@example.org>", "address"), ("See https://example.org", None), ("好", None)),
        ("https://example.org是我的网站", None),
    ],
)
def test_lines_without_words(line, kind):
    assert wordless(line) == kind


def test_a_target_keeps_its_inner_no_break_spaces_and_a_source_reads_the_same_with_either():
    text = "\u00a0Prix\u00a0:  10\u202f000\u00a0€ \u00a0!\u202f"
    assert clean_target(text) == "Prix\u00a0: 10\u202f000\u00a0€ !"
    assert clean(text) == "Prix : 10 000 € !"
    assert clean("\u200b \u200f") == clean_target("\u200b\u00a0\u200f") == ""


def described(pairs):
    lengths = np.array([[len(side.split()) for side in pair] for pair in pairs])
    return describe_training_text(pairs, [lengths], "en")


def test_what_the_training_pairs_teach():
    prose = [("It is hot.", "Es ist heiß.")] * 1000
    noise = [("Hi! It is hot.", "Es ist heiß."), ("...", "…"), ("1.", "Erstens")]
    assert described(prose + noise) == TrainingText(longest_source=4, translates=[])
    assert described(prose + noise[:1] * 50).sentences == 2
    steps = [("Add 1. " * n + "Stop.", "1") for n in [1] * 300 + [3] * 5]
    assert described(prose + steps).sentences == 4
    assert described(noise[:1] * 50).sentences is None
    assert described(prose + [("12", "12")] * 100).translates == []
    assert described(prose + [("12", "twelve")] * 20).translates == ["no letter"]
    assert described([("3 1 2", "3 1 2")] * 20).translates == ["no letter"]


@pytest.mark.parametrize("ratio", [0.5, 1, 3.1])
def test_the_limit_has_room_for_new_targets_like_those_of_training(ratio):
    draw = np.random.default_rng(0)
    sources = draw.integers(3, 70, size=10_000)
    lengths = np.stack([sources, np.ceil(sources * ratio * draw.lognormal(0, 0.2, 10_000))], axis=1)
    text = describe_training_text([("a", "b")], [lengths[:5000]], None)
    limits = text.length_ratio * sources + text.extra_length
    assert np.mean(lengths[5000:, 1] > limits[5000:]) < 0.002
    assert (text.length_ratio, text.extra_length) == (1, 50) or ratio >= 1
