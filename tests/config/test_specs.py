import pytest

import tx
from tx.config.directions import Direction, choose
from tx.config.languages import standard_name
from tx.config.specs import Spec, parse_spec


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.en,a.cs@target=cs@weight=2", Spec("a.en,a.cs", target="cs", weight=2)),
        ("a.tsv @ Weight = 1/4 @TAG=bt", Spec("a.tsv", weight=0.25, tag="bt")),
        ("me@host/v@n=2/a.tsv", Spec("me@host/v@n=2/a.tsv")),
        (
            "me@host/a.csv@columns=b@x,a@name=My set",
            Spec("me@host/a.csv", columns="b@x,a", name="My set"),
        ),
        ("tfds:x/y:train[:5%]@encoding=cp1252", Spec("tfds:x/y:train[:5%]", encoding="cp1252")),
    ],
)
def test_options(text, expected):
    assert parse_spec(text) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({"train": f"demo@weight={x}"}, "a weight is a number")
            for x in ["0", "-1", "nan", "inf", "1/0", "x"]
        ),
        ({"train": "demo@wieght=2"}, "no option @wieght. Did you mean weight"),
        ({"train": "demo@weight=2@trget=cs"}, "Did you mean target"),
        ({"train": "demo@weight"}, "as @NAME=VALUE"),
        ({"train": "demo@name=a@name=b"}, "give @name once"),
        ({"train": "demo@target=cs,weight=2"}, "each after its own @"),
        ({"train": "demo@name=a weight=2"}, "each after its own @"),
        ({"train": "a.en@weight=2,a.de"}, "follow the last file"),
        ({"train": "demo@tag="}, "give @tag once"),
        ({"train": "demo@tag=a b"}, "one word"),
        ({"train": "@weight=2"}, "no corpus"),
        ({"train": "demo@encoding=klingon"}, "not an encoding"),
        ({"valid": "demo@tag=bt"}, "only a corpus in data.train"),
        ({"clean": "none,ratio"}, "not both"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(tx.UserError, match=message):
        list(tx.corpus(tx.preset("demo").override({"data": settings})))


def test_each_corpus_is_read_by_its_own_options_also_from_a_file(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("x,y,z\nthé,tea,Tee\n", "cp1252")
    (tmp_path / "b.csv").write_text("en,de,cs\ndog,Hund,pes\n", "utf-8")
    specs = '["a.csv@columns=y,x@encoding=cp1252", "b.csv", "b.csv@target=Czech"]'
    (tmp_path / "c.toml").write_text(f'[data]\nsource = "en"\ntarget = "de"\ntrain = {specs}')
    lines = cli("corpus", "--config=c.toml")[1].splitlines()
    assert lines == ['["tea", "thé"]', '["dog", "Hund"]', '["dog", "pes"]']


def test_one_held_out_set_is_a_string_however_it_is_given():
    one, listed, two = (tx.preset().override({"data.valid": x}) for x in ("a", ["a"], ["a", "b"]))
    assert one == listed and (one.data.valid, two.data.valid) == ("a", ("a", "b"))
    assert (
        two.override(two.to_dict()) == two and two.override({"data.valid": [""]}).data.valid is None
    )


def test_a_variety_has_one_standard_name():
    for standard, names in {
        "de": ["German", "deu", "deu_Latn", "DE"],
        "zh": ["zho_Hans", "Chinese"],
        "zh-Hant": ["zho_Hant"],
        "pt-BR": ["pt_br"],
        "formal": ["Formal"],
        "zh-pinyin": ["zh-Pinyin"],
    }.items():
        assert set(map(standard_name, [*names, standard])) == {standard}


DIRECTIONS = [Direction("en", x) for x in ("de", "pt", "pt-BR")]
DIRECTIONS += [Direction("de", "en"), Direction("cs", "en")]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ((None, "German"), ("en", "de")),
        (("cs", None), ("cs", "en")),
        ((None, "por"), ("en", "pt")),
        ((None, "pt_br"), ("en", "pt-BR")),
        ((None, "en"), (None, "en")),
        (("cs", "de"), ("cs", "de")),
        ((None, None), "several directions"),
        (("en", None), "several directions"),
        ((None, "cs"), "does not translate into cs"),
        (("fr", "en"), "does not translate from fr"),
        (("en", "en"), "does not translate from en into en"),
    ],
)
def test_choosing_a_direction(asked, expected):
    if isinstance(expected, str):
        with pytest.raises(tx.UserError, match=expected):
            choose(DIRECTIONS, Direction(*asked))
    else:
        assert choose(DIRECTIONS, Direction(*asked)) == expected
