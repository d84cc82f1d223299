"""The demo corpus: a small English → Chinese grammar that only word order can solve.

Time, place and comparison move before the verb, nouns choose their measure words, and most
sentences have a twin with the same English words and another meaning.
"""

import functools
import hashlib
from collections.abc import Iterator
from itertools import permutations, product

Phrase = tuple[str, str]  # English, Chinese

SHOWCASE = "I am a student."
# The sentences that each pattern gives to each split.
SPLITS = {"test": slice(0, 25), "valid": slice(25, 50), "train": slice(50, 675)}


def _phrases(text: str) -> list[Phrase]:
    entries = (entry.rpartition(" ") for entry in text.split(", "))
    return [(english, chinese) for english, _, chinese in entries]


PRONOUNS = _phrases("I 我, you 你, he 他, she 她")
OWNERS = _phrases("my 我的, your 你的, his 他的, her 她的")
JOBS = _phrases(
    "student 学生, teacher 老师, doctor 医生, nurse 护士, "
    "driver 司机, lawyer 律师, writer 作家, singer 歌手"
)
QUALITIES = _phrases("good 好, new 新来的, young 年轻的")
PLACES = _phrases(
    "at the school 在学校, at the park 在公园, at the station 在车站, at the hospital 在医院"
)
THINGS = _phrases("book 书, cat 猫, car 车, pen 笔, horse 马")
MEASURE_WORDS = {"书": "本", "猫": "只", "车": "辆", "笔": "支", "马": "匹"}
NUMBERS = _phrases("two 两, three 三, four 四, five 五")
COLOURS = _phrases("black 黑色的, white 白色的, brown 棕色的")

THE = ("the", "")  # Chinese has no articles.


def _join(*phrases: Phrase) -> Phrase:
    """Phrases that keep their order in both languages."""
    english, chinese = zip(*phrases, strict=True)
    return " ".join(english), "".join(chinese)


PEOPLE = [_join(THE, job) for job in JOBS]
FRIENDS = [_join(owner, ("friend", "朋友")) for owner in OWNERS]
AMOUNTS = [
    (f"{number} {thing}s", f"{number_zh}{MEASURE_WORDS[thing_zh]}{thing_zh}")
    for (number, number_zh), (thing, thing_zh) in product(NUMBERS, THINGS)
]


def _unlike(phrases: list[Phrase]) -> Iterator[tuple[Phrase, Phrase]]:
    """Every two phrases that end in different nouns, in both orders."""
    return ((a, b) for a, b in permutations(phrases, 2) if a[0].split()[-1] != b[0].split()[-1])


def _be(who: str) -> str:
    return {"I": "am", "you": "are"}.get(who, "is")


def _do(who: str) -> str:
    return "do" if who in ("I", "you") else "does"


def _present(who: str, verb: str) -> str:
    return verb if _do(who) == "do" else {"have": "has"}.get(verb, verb + "s")


def _moods(
    who: str, auxiliary: str, rest: str, topic: str, comment: str, *, stated: str = ""
) -> Iterator[Phrase]:
    """A statement, its denial and its question. `stated` is a predicate with no auxiliary."""
    yield f"{who} {stated or f'{auxiliary} {rest}'}.", f"{topic}{comment}。"
    yield f"{auxiliary} {who} {rest}?", f"{topic}{comment}吗？"
    # A completed action is denied with 没有, and loses its 了.
    denial = "没有" + comment.replace("了", "") if auxiliary == "did" else "不" + comment
    yield f"{who} {auxiliary} not {rest}.", f"{topic}{denial}。"


def being() -> Iterator[Phrase]:
    """I am a student. 我是学生。"""
    roles = JOBS + [_join(quality, job) for quality, job in product(QUALITIES, JOBS)]
    for (who, who_zh), (role, role_zh) in product(PRONOUNS + FRIENDS, roles):
        yield from _moods(who, _be(who), f"a {role}", who_zh, f"是{role_zh}")


def liking() -> Iterator[Phrase]:
    """My teacher likes the doctor. 我的老师喜欢医生。"""
    people = [_join(owner, job) for owner, job in product([THE, *OWNERS[:2]], JOBS)]
    for (who, who_zh), (whom, whom_zh) in _unlike(people):
        for verb, verb_zh in _phrases("like 喜欢, know 认识"):
            rest, stated = f"{verb} {whom}", f"{verb}s {whom}"
            yield from _moods(who, "does", rest, who_zh, verb_zh + whom_zh, stated=stated)


def comparing() -> Iterator[Phrase]:
    """The nurse is taller than his friend. 护士比他的朋友高。"""
    for (who, who_zh), (whom, whom_zh) in permutations(PEOPLE + FRIENDS, 2):
        for more, more_zh in _phrases("taller 高, busier 忙"):
            yield from _moods(who, "is", f"{more} than {whom}", who_zh, f"比{whom_zh}{more_zh}")


def working() -> Iterator[Phrase]:
    """She works at the school in the morning. 她早上在学校工作。"""
    verbs = _phrases("work 工作, eat 吃饭")
    times = _phrases("in the morning 早上, in the evening 晚上")
    for (who, who_zh), (verb, verb_zh) in product(PRONOUNS + FRIENDS + PEOPLE, verbs):
        for (place, place_zh), (time, time_zh) in product(PLACES, times):
            rest, stated = f"{verb} {place} {time}", f"{_present(who, verb)} {place} {time}"
            topic, comment = who_zh + time_zh, place_zh + verb_zh
            yield from _moods(who, _do(who), rest, topic, comment, stated=stated)


def meeting() -> Iterator[Phrase]:
    """The driver will meet the singer at the park tomorrow. 司机明天会在公园见歌手。"""
    times = _phrases("today 今天, tomorrow 明天")
    for (who, who_zh), (whom, whom_zh) in _unlike(PEOPLE):
        for (place, place_zh), (time, time_zh) in product(PLACES, times):
            rest, comment = f"meet {whom} {place} {time}", f"会{place_zh}见{whom_zh}"
            yield from _moods(who, "will", rest, who_zh + time_zh, comment)


def giving() -> Iterator[Phrase]:
    """The lawyer gave the writer two pens yesterday. 律师昨天给了作家两支笔。"""
    times = _phrases("today 今天, yesterday 昨天")
    for (who, who_zh), (whom, whom_zh) in _unlike(PEOPLE):
        for (gift, gift_zh), (time, time_zh) in product(AMOUNTS, times):
            rest, stated = f"give {whom} {gift} {time}", f"gave {whom} {gift} {time}"
            topic, comment = who_zh + time_zh, f"给了{whom_zh}{gift_zh}"
            yield from _moods(who, "did", rest, topic, comment, stated=stated)


def having() -> Iterator[Phrase]:
    """He has two cats and three books. 他有两只猫和三本书。"""
    for (who, who_zh), (first, second) in product(PRONOUNS, _unlike(AMOUNTS)):
        goods, goods_zh = _join(first, ("and", "和"), second)
        # No denial: nobody says what two amounts they lack.
        yield f"{who} {_present(who, 'have')} {goods}.", f"{who_zh}有{goods_zh}。"
        yield f"{_do(who)} {who} have {goods}?", f"{who_zh}有{goods_zh}吗？"


def locating() -> Iterator[Phrase]:
    """The black cat is behind the white car. 黑色的猫在白色的车后面。"""
    things = [_join(THE, colour, thing) for colour, thing in product(COLOURS, THINGS)]
    for (what, what_zh), (mark, mark_zh) in _unlike(things):
        for side, side_zh in _phrases("behind 后面, beside 旁边"):
            yield from _moods(what, "is", f"{side} {mark}", what_zh, f"在{mark_zh}{side_zh}")


PATTERNS = (being, liking, comparing, working, meeting, giving, having, locating)


def _lot(text: str) -> bytes:
    """A place in a shuffle that is the same on every machine and in every version of Python."""
    return hashlib.sha256(text.encode()).digest()


def _draw(sentences: Iterator[Phrase]) -> list[Phrase]:
    """A pattern's share of the corpus, shuffled. Twins are drawn together; the showcase leads."""

    def by_words(pair: Phrase) -> tuple[bool, bytes]:
        return pair[0] != SHOWCASE, _lot(" ".join(sorted(pair[0][:-1].lower().split())))

    pairs = [(english[0].upper() + english[1:], chinese) for english, chinese in sentences]
    drawn = sorted(pairs, key=by_words)[: SPLITS["train"].stop]
    return sorted(drawn, key=lambda pair: (pair[0] != SHOWCASE, _lot(pair[0])))


@functools.cache
def demo_pairs(split: str) -> tuple[Phrase, ...]:
    """The pairs of train, valid or test, with the patterns taking turns."""
    shares = [_draw(pattern())[SPLITS[split]] for pattern in PATTERNS]
    return tuple(pair for turn in zip(*shares, strict=True) for pair in turn)
