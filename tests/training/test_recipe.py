"""What a new run takes from its corpus. Nothing here trains."""

import random

import pytest

import tx
from tx.storage.workdir import Workdir
from tx.training.preparation import prepare_run

FEW = {"data.train": "demo", "data.max_pairs": 1500}


@pytest.fixture
def prepared(tmp_path):
    return lambda config, *format: prepare_run(config, Workdir(tmp_path / "none"), *format)


def write(path, pairs):
    path.write_text("".join(f"{a}\t{b}\n" for a, b in pairs), encoding="utf-8")
    return path


def test_a_small_corpus_gets_enough_steps_and_a_vocabulary_of_its_size(prepared, tmp_path):
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnop", k=7)) for _ in range(5000)]
    pairs = [[" ".join(draw.choices(words, k=8)) for _ in "ab"] for _ in range(1500)]
    config = tx.preset("tiny").override({"data.train": write(tmp_path / "a.tsv", pairs)})
    run = prepared(config)
    assert (run.total_steps, run.config.optimizer.warmup_steps) == (2500, 200)
    assert 1500 < run.vocabulary.size < 2500
    given = prepared(config.override({"train.epochs": 12, "data.vocab_size": 6144}))
    assert given.vocabulary.size == 6144 and given.total_steps == 12 * given.batches.steps_per_epoch
    assert given.config.optimizer.warmup_steps == pytest.approx(given.total_steps / 10, abs=1)
    of_format_1 = prepared(config, 1).config
    assert of_format_1 == config.override({"train.provisional": ()})


def test_other_presets_and_given_warm_ups_stay(prepared):
    assert (
        prepared(tx.preset("multi30k").override(FEW | {"data.target": "zh"})).config.train.epochs
        == 16
    )
    config = tx.preset().override(FEW | {"train.steps": 30, "optimizer.warmup_steps": 200})
    assert prepared(config).config.optimizer.warmup_steps == 200


def test_a_varied_value_is_kept_though_it_is_the_presets(tmp_path):
    vary = {"train.epochs": [12, 24]}
    sweep = tx.sweep(tx.preset().override(FEW), tmp_path, vary, dry_run=True)
    assert [trial.settings for trial in sweep.trials] == [{"train.epochs": n} for n in (12, 24)]


def test_the_default_length_limit_drops_no_large_part_of_a_corpus(prepared, tmp_path):
    draw = random.Random(0)
    lines = [" ".join(draw.choices("abcdefgh", k=5 if i % 5 else 400)) for i in range(100)]
    corpus = write(tmp_path / "a.tsv", zip(lines, lines, strict=True))
    config = tx.preset().override({"data.train": corpus})
    with pytest.raises(tx.UserError, match="would be dropped") as refusal:
        prepared(config)
    advice = [word.split("=") for word in str(refusal.value).split() if "=" in word]
    keep, drop = (prepared(config.override({name: value})) for name, value in advice)
    assert keep.batches.too_long == 0 < drop.batches.too_long
    assert keep.config.decode.max_length == keep.config.data.max_length > 256


def test_fine_tuning_takes_its_limit_from_its_own_pairs(prepared, trained, tmp_path):
    pairs = [(f"I am student {i}.", "ọmọ ilé ẹ̀kọ́ " * 4) for i in range(60)]
    settings = {"data.train": write(tmp_path / "a.tsv", pairs), "train.init_from": trained}
    settings["data.grow"] = "nothing"  # So that the targets are spelt in bytes.
    run = prepared(tx.preset().override(settings))
    sources, targets = run.pairs.lengths.T
    assert run.config.decode.extra_length is None and (targets > sources + 50).all()
    text = run.provenance.training_text
    assert (targets <= text.length_ratio * sources + text.extra_length).all()
    assert len(run.fingerprints) == len(Workdir(trained).read_fingerprints()) + 8 * len(sources)


@pytest.mark.parametrize(
    ("names", "given", "expected"),
    [
        ("a.en,a.zh", {}, ("en", "zh")),
        ("a.zh,a.en", {}, ("en", "zh")),
        ("a.en,a.yo", {}, ("en", "yo")),
        ("a.yo,a.en", {}, ("en", "yo")),
        ("a.ha,a.yo", {}, ("ha", "yo")),
        ("a.yo,a.en", {"data.target": "en"}, ("yo", "en")),
        ("first,second", {}, ("en", None)),
    ],
)
def test_fine_tuning_records_the_languages_of_its_files(
    names, given, expected, prepared, trained, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    texts = {"a.zh": "水壶很烫", "second": "Чайник очень горячий", "a.yo": "Ìkòkò náà gbóná"}
    for name in names.split(","):
        text = texts.get(name, "Tukunyar tana da zafi" if name == "a.ha" else "The kettle is hot")
        (tmp_path / name).write_text("".join(f"{text} {i}\n" for i in range(40)), encoding="utf-8")
    config = tx.preset().override({"data.train": names, "train.init_from": trained} | given)
    data = prepared(config).config.data
    assert (data.source, data.target) == expected
