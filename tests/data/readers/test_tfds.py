import shutil
import sys

import pytest

from tx.config.sections import DataConfig
from tx.data.corpus import read_pairs
from tx.data.prepared import read_corpus
from tx.data.readers import multi30k
from tx.errors import UserError

PAIRS = [(f"{n} dogs", f"{n} Hündinnen") for n in range(10)]


def read(spec, source="en", target="de"):
    return list(read_pairs([spec], DataConfig(source=source, target=target)))


@pytest.fixture(autouse=True)
def builder(tmp_path, monkeypatch):
    """The shipped builder's module, with nothing outside this test's folder in reach."""
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("TX_CACHE", str(tmp_path))
    monkeypatch.setattr(multi30k, "ADDRESS", (tmp_path / "nowhere").as_uri())
    from tx.data.readers import multi30k_builder

    return multi30k_builder


@pytest.fixture
def small(builder, monkeypatch):
    monkeypatch.setattr(builder, "multi30k_pairs", lambda split, tokenised: PAIRS)


@pytest.fixture(params=["array_record", "parquet"])
def file_format(request, monkeypatch):
    if request.param == "parquet":  # As on macOS and Windows.
        monkeypatch.setitem(sys.modules, "array_record", None)
    return request.param


def test_splits_slices_versions_and_directions(small, file_format, tmp_path, capsys):
    assert read("tfds:multi30k") == PAIRS
    assert read("tfds:multi30k/raw:1.0.0:train[20%:50%]+test[:1]") == PAIRS[2:5] + PAIRS[:1]
    assert read("tfds:multi30k/raw:validation", "de", "en") == [pair[::-1] for pair in PAIRS]
    assert list(tmp_path.glob(f"tfds/multi30k/raw/1.0.0/*.{file_format}-*"))
    assert capsys.readouterr().out == ""


def test_a_corpus_is_parsed_again_only_if_its_examples_change(
    small, builder, file_format, tmp_path, monkeypatch
):
    data = DataConfig(train=("tfds:multi30k",), source="en", target="de")
    parsed, remembered = read_corpus(data), read_corpus(data)
    assert parsed.text.copy and not remembered.text.copy and parsed.contents == remembered.contents
    shutil.rmtree(tmp_path / "tfds")
    monkeypatch.setattr(builder, "multi30k_pairs", lambda split, tokenised: PAIRS[::-1])
    assert read("tfds:multi30k") == PAIRS[::-1]
    assert read_corpus(data).first_pair == PAIRS[-1]


@pytest.mark.parametrize(
    ("spec", "target", "message"),
    [
        ("tfds:multi3k", "de", "Did you mean multi30k"),
        ("tfds:multi30k/fr", "de", "raw.*tok"),
        ("tfds:multi30k:dev", "de", "dev.*validation"),
        ("tfds:multi30k:train[x]", "de", r"train\[x\]"),
        ("tfds:multi30k:train[:0]", "de", r"train\[:0\]"),
        ("tfds:multi30k", "fr", "columns are 'de', 'en'|columns are 'en', 'de'"),
    ],
)
def test_mistakes_are_named_briefly(small, spec, target, message):
    with pytest.raises(UserError, match=message) as refusal:
        read(spec, target=target)
    assert str(refusal.value).count("\n") <= 1


def test_a_package_that_a_builder_imports_is_named(builder, monkeypatch):
    def needs_nltk(split, tokenised):
        raise ModuleNotFoundError("No module named 'nltk'", name="nltk")

    monkeypatch.setattr(builder, "multi30k_pairs", needs_nltk)
    with pytest.raises(UserError, match="needs nltk. Install it"):
        read("tfds:multi30k")


def test_a_corpus_in_parquet_reads_anywhere_and_one_in_array_record_says_what_to_do(
    small, tmp_path, monkeypatch
):
    assert read("tfds:multi30k/raw") == PAIRS
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "array_record", None)
        assert read("tfds:multi30k/tok") == PAIRS
        with pytest.raises(UserError, match="prepared as array_record.* remove .*raw.1.0.0"):
            read("tfds:multi30k/raw")
    assert read("tfds:multi30k/tok:test[3:5]") == PAIRS[3:5]


def test_records_that_were_cut_short_are_refused(small, file_format, tmp_path):
    read("tfds:multi30k")
    (file,) = tmp_path.glob(f"tfds/multi30k/raw/1.0.0/*train.{file_format}*")
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(UserError, match="Cannot read tfds:multi30k.*remove"):
        read("tfds:multi30k")


def test_a_tensorflow_metadata_that_does_not_import_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_metadata.proto.v0.statistics_pb2", None)
    with pytest.raises(UserError, match="pip install 'tensorflow-metadata>=1.17.2,<1.18'"):
        read("tfds:multi30k")


def test_a_failed_download_keeps_its_advice():
    with pytest.raises(UserError, match=r"^Cannot download .*\n.*multi30k/raw yourself\.$"):
        read("tfds:multi30k")


def test_the_real_corpus_reads_as_the_built_in_one(shared_data, tmp_path, builder, monkeypatch):
    shutil.copytree(shared_data / "multi30k/raw", tmp_path / "multi30k/raw")
    # The test split stands in for the others, which would take long to prepare.
    monkeypatch.setattr(multi30k, "_STEMS", dict.fromkeys(multi30k._STEMS, "test_2016_flickr"))
    assert read("tfds:multi30k/raw:test") == read("multi30k:test")
