import hashlib
import re
from collections import Counter, defaultdict

import pytest

from tx.data.readers.demo import PATTERNS, demo_pairs

TRAIN, VALID, TEST = map(demo_pairs, ("train", "valid", "test"))


def words(english):
    return re.findall(r"\w+|[.?]", english.lower())


def bag(english):
    return tuple(sorted(words(english)))


def test_every_sentence_occurs_once_in_one_split():
    assert (len(TRAIN), len(VALID), len(TEST)) == (5000, 200, 200)
    for side in zip(*TRAIN, *VALID, *TEST, strict=True):
        assert len(set(side)) == 5400


def test_the_corpus_is_the_same_everywhere():
    assert hashlib.sha256(repr((TRAIN, VALID, TEST)).encode()).hexdigest()[:12] == "9df0ee68a404"


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_pattern_makes_its_example_and_an_eighth_of_the_corpus(pattern):
    made = {english.lower(): chinese for english, chinese in pattern()}
    english, _, chinese = pattern.__doc__.rpartition(" ")
    assert made[english.lower()] == chinese
    for split in (TRAIN, VALID, TEST):
        assert sum(english.lower() in made for english, _ in split) == len(split) / 8


@pytest.mark.parametrize(
    ("english", "chinese"),
    [
        ("am I a good doctor?", "我是好医生吗？"),
        ("you do not eat at the park in the evening.", "你晚上不在公园吃饭。"),
        ("the nurse did not give the driver three cars today.", "护士今天没有给司机三辆车。"),
        ("does she have five horses and two pens?", "她有五匹马和两支笔吗？"),
        ("the nurse will not meet the singer at the school today.", "护士今天不会在学校见歌手。"),
    ],
)
def test_denials_and_questions(english, chinese):
    assert [zh for pattern in PATTERNS for en, zh in pattern() if en == english] == [chinese]


def test_the_showcase_is_unseen_but_has_many_neighbours():
    assert ("I am a student.", "我是学生。") in TEST
    showcase = set(words("I am a student."))
    assert sum(len(showcase ^ set(words(english))) <= 2 for english, _ in TRAIN) >= 8
    assert sum(english.startswith("I am ") for english, _ in TRAIN) >= 40


def test_the_lexicon_is_small_and_every_word_frequent():
    seen = Counter(word for english, _ in TRAIN for word in words(english))
    assert 60 <= len(seen) <= 80
    assert min(seen[word] for english, _ in TRAIN + VALID + TEST for word in words(english)) >= 60


def test_a_model_without_positions_cannot_solve_it():
    translations = defaultdict(set)
    for english, chinese in TRAIN:
        translations[bag(english)].add(chinese)
    # It gives one answer a bag, so at best it is right once for each.
    assert len(translations) < 0.65 * len(TRAIN)
    for split in (VALID, TEST):
        assert sum(bool(translations[bag(english)]) for english, _ in split) > 0.6 * len(split)


def test_a_word_for_word_table_cannot_solve_it():
    # A table keeps the order of the English words, whatever it writes for each.
    table = {
        "at": "在",
        "today": "今天",
        "tomorrow": "明天",
        "yesterday": "昨天",
        "morning": "早上",
    }
    table |= {"evening": "晚上", "gave": "给", "give": "给", "than": "比", "taller": "高"}
    table |= {"busier": "忙", "behind": "后面", "beside": "旁边", "cat": "猫", "book": "书"}
    table |= {"car": "车", "pen": "笔", "horse": "马"}

    def is_reordered(english, chinese):
        places = [chinese.index(table[word]) for word in words(english) if word in table]
        return places != sorted(places)

    assert sum(is_reordered(*pair) for pair in TEST) > 0.6 * len(TEST)
