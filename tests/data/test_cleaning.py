import json
from collections import Counter

import pytest

import tx
from tx.data.prepared import read_corpus

GOOD = [
    (f"The {a} is sleeping in the garden {b}.", f"{c} schläft {d} in dem großen Garten.")
    for a, c in [
        ("dog", "Der Hund"),
        ("cat", "Die Katze"),
        ("child", "Das Kind"),
        ("man", "Der Mann"),
    ]
    for b, d in [("today", "heute"), ("again", "wieder"), ("now", "jetzt"), ("as well", "auch")]
] + [("Yes.", "Jawohl, gern."), ("Hotel Adlon, Berlin", "Das Hotel Adlon")]
TEST = [("Where is the station?", "Wo ist der Bahnhof?"), ("", "Ja."), ("Berlin", "Berlin")]
DIRT = {
    "duplicates": [GOOD[0], (f" {GOOD[3][0]}", GOOD[3][1])],
    "copies": [("Click here to subscribe.", "click here to subscribe")],
    "ratio": [("He left.", "Er ging nach Hause, aß etwas und legte sich dann ins Bett.")],
    "language": [
        ("The woman is reading a book.", "La femme est en train de lire un livre."),
        ("我是学生。", "Ich bin Student."),
    ],
    "overlap": [("where is the station", "Wo liegt der Bahnhof?"), ("The station?", TEST[0][1])],
}


def config(folder, pairs, **data):
    for name, own in ("train", pairs), ("test", TEST):
        (folder / f"{name}.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in own), "utf-8")
    files = {name: f"{folder}/{name}.tsv@columns=1,2" for name in ("train", "test")}
    return tx.preset().override({"data": files | {"source": "en", "target": "de"} | data})


@pytest.fixture
def dirty(tmp_path):
    return config(tmp_path, GOOD + [pair for own in DIRT.values() for pair in own])


@pytest.mark.parametrize("rule", DIRT)
def test_a_rule_drops_its_own_dirt_and_nothing_else(rule, tmp_path):
    dropped = Counter()
    kept = list(tx.corpus(config(tmp_path, GOOD + DIRT[rule], clean="all"), dropped))
    assert kept == GOOD and dropped == {rule: len(DIRT[rule])}
    others = [each for each in DIRT if each != rule and (rule, each) != ("copies", "language")]
    assert len(list(tx.corpus(config(tmp_path, GOOD + DIRT[rule], clean=others)))) > len(GOOD)


def test_training_takes_what_the_preview_shows_and_filters_no_held_out_file(dirty, cli, capsys):
    flags = [f"--data.{name}={getattr(dirty.data, name)}" for name in ("test", "source", "target")]
    _, output, preview = cli(
        "corpus", f"--data.train={dirty.data.train[0]}", "--data.clean", *flags
    )
    assert [tuple(json.loads(line)) for line in output.splitlines()] == GOOD
    for _ in range(2):  # The second time, from the cache.
        tx.prepare(cleaned := dirty.override({"data.clean": True}))
        for messages in preview, capsys.readouterr().err:
            assert "Cleaning, ratio: 1 dropped, such as\n  He left. → Er ging" in messages
            assert "Dropped 2 (duplicates), 1 (copies), 1 (ratio), 2 (language), 2 (ov" in messages
    corpus = read_corpus(cleaned.data)
    assert sorted([*corpus.training_pairs(), *corpus.valid]) == sorted(GOOD)
    assert corpus.test == [TEST[0], TEST[2]]


def test_without_the_flag_much_dirt_is_told_and_none_is_dropped(dirty, tmp_path, capsys):
    assert len(list(tx.corpus(dirty))) == len(GOOD) + 8
    tx.prepare(dirty)
    assert (
        "data.clean=duplicates,copies,ratio,overlap would drop 6 pairs" in capsys.readouterr().err
    )
    tx.prepare(dirty.override({"data.clean": "none"})), tx.prepare(config(tmp_path, GOOD))
    assert "would drop" not in capsys.readouterr().err


def test_a_language_that_the_identifier_lacks_is_left_alone(tmp_path, capsys):
    pairs = GOOD + DIRT["language"]
    assert list(tx.corpus(config(tmp_path, pairs, target="bzd", clean="language"))) == pairs[:-1]
    assert "the targets of" in capsys.readouterr().err
    assert (
        list(tx.corpus(config(tmp_path, pairs, source=None, target=None, clean="language"))) == GOOD
    )


def test_a_corpus_with_another_weight_keeps_its_repeats_and_one_language_its_copies(tmp_path):
    settings = config(tmp_path, GOOD + DIRT["copies"], clean="duplicates,copies", target="en")
    (spec,) = settings.data.train
    for other, count in (spec, 1), (f"{spec}@weight=2", 2):
        kept = tx.corpus(settings.override({"data.train": [spec, other]}))
        assert list(kept) == (GOOD + DIRT["copies"]) * count


def test_a_built_in_corpus_lends_its_languages_from_the_first_launch_on(tmp_path):
    mixed = [(f"My dog is number {i} here.", f"我的狗是这里的第{i}号。") for i in range(40)] + GOOD
    (spec,) = config(tmp_path, mixed).data.train
    data = tx.prepare(
        tx.preset().override({"data": {"train": ["demo:valid", spec], "clean": "all"}})
    )
    assert read_corpus(data.config.data).valid == data.valid


def test_cleaning_everything_away_is_refused(tmp_path):
    with pytest.raises(tx.UserError, match="leave no real pair"):
        tx.prepare(config(tmp_path, DIRT["copies"] * 5, clean="all"))


def test_real_corpora(shared_data):
    def dropped(spec):
        settings = {"train": spec, "clean": "duplicates,copies,ratio"}
        list(tx.corpus(tx.preset().override({"data": settings}), counts := Counter()))
        return counts

    assert dropped(f"{shared_data}/tatoeba/cmn.txt").total() < 26  # Chinese is a third as long.
    guarani = dropped(f"{shared_data}/guarani/train.es,{shared_data}/guarani/train.gn")
    assert guarani["duplicates"] / 26_032 == pytest.approx(0.44, abs=0.005)
