"""TensorFlow Datasets' own builders, with their downloads served from loopback."""

import gzip
import importlib.util
import io
import resource
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tx.config.sections import DataConfig
from tx.data.corpus import read_pairs
from tx.errors import UserError

PAIRS = [(f"{n} dogs are here", f"{n} Hündinnen sind hier") for n in range(10)]
ENGLISH, GERMAN = ("".join(f"{line}\n" for line in side) for side in zip(*PAIRS, strict=True))


def read(spec, source="en", target="de"):
    return list(read_pairs([spec], DataConfig(source=source, target=target)))


def tar(files):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return out.getvalue()


def zipped(files):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return out.getvalue()


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """Every download comes from `files`, by the last part of its address."""
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("TX_CACHE", str(tmp_path))
    from tensorflow_datasets.core import dataset_builder
    from tensorflow_datasets.core.download import checksums, downloader

    site, open_url = SimpleNamespace(files={}, asked=[]), downloader._open_url

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked.append(self.path[1:])
            self.send_response(200 if self.path[1:] in site.files else 404)
            self.end_headers()
            self.wfile.write(site.files.get(self.path[1:], b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:

        def open_locally(url, **options):
            return open_url(f"http://127.0.0.1:{server.server_port}/{url.split('/')[-1]}")

        monkeypatch.setattr(downloader, "_open_url", open_locally)
        # The library knows the checksums of the real files.
        monkeypatch.setattr(dataset_builder.DatasetBuilder, "url_infos", {})
        monkeypatch.setattr(checksums, "get_all_url_infos", dict)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield site
        server.shutdown()


def test_a_zip_whose_sides_stay_aligned_past_a_stray_carriage_return(site):
    sides = {"en": ENGLISH.replace("1 dogs", "1\rdogs"), "de": GERMAN.replace("\n", "\r\n")}
    site.files["de-en.txt.zip"] = zipped({f"EMEA.de-en.{k}": text for k, text in sides.items()})
    assert sorted(read("tfds:opus/medical")) == PAIRS


def test_a_gzip_file(site):
    table = "".join(f"{english}\t{german}\n" for english, german in PAIRS)
    site.files["en-de.bicleaner07.txt.gz"] = gzip.compress(table.encode())
    assert sorted(read("tfds:para_crawl/ende")) == PAIRS


def test_a_builder_that_opens_its_files_through_tensorflow(site):
    site.files = {"tatoeba.deu-eng.deu": GERMAN.encode(), "tatoeba.deu-eng.eng": ENGLISH.encode()}
    assert sorted(read("tfds:tatoeba/tatoeba_de", "de", "en")) == [pair[::-1] for pair in PAIRS]


def test_wmt14_english_german_needs_no_manual_download(site):
    from tensorflow_datasets.translate import wmt, wmt14

    archives = {}
    for names in wmt14.Wmt14Translate(config="de-en").subsets.values():
        for part in map(wmt.DATASET_MAP.get, names):
            files = archives.setdefault(part.get_url("de")[0].split("/")[-1], {})
            for path, text in zip(part.get_path("de"), (GERMAN, ENGLISH), strict=True):
                segments = (f'<seg id="1">{line}</seg>\n' for line in text.splitlines())
                files[path] = "".join(segments) if path.endswith(".sgm") else text
    site.files = {name: tar(files) for name, files in archives.items()}
    assert sorted(read("tfds:wmt14_translate/de-en:train")) == sorted(PAIRS * 3)
    assert sorted(read("tfds:wmt14_translate/de-en:test")) == PAIRS


def ted(site):
    rows = ["talk_name\ten\tde\tpt\tpt-br"]
    rows += [f"talk\t{en}\t{de}\t__NULL__\t{en[0]} cadelas" for en, de in PAIRS]
    rows += ["talk\tNo German here\t__NULL__\tNada de alemão\t"]
    names = (f"all_talks_{split}.tsv" for split in ("train", "dev", "test"))
    site.files["ted_talks.tar.gz"] = tar(dict.fromkeys(names, "\n".join(rows)))


def test_ted_multi_gives_the_examples_that_have_both_languages(site):
    ted(site)
    assert sorted(read("tfds:ted_multi_translate")) == PAIRS
    assert read("tfds:ted_multi_translate:test", "pt", "en") == [
        ("Nada de alemão", "No German here")
    ]
    assert min(read("tfds:ted_multi_translate", "German", "pt-BR")) == (PAIRS[0][1], "0 cadelas")


def test_languages_that_a_builder_does_not_declare_and_several_translations():
    import tensorflow_datasets as tfds

    class Greetings(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = tfds.features.TranslationVariableLanguages()
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            yield 1, {"fr": "Salut", "en": "Hi"}
            yield 2, {"fr": ["Bonjour", "Allô"], "en": "Hello", "de": ["Guten Tag", "Hallo"]}

    assert read("tfds:greetings") == [("Hello", "Guten Tag"), ("Hello", "Hallo")]


def test_the_order_is_the_same_in_parquet_and_when_the_shuffle_spills_to_disk(
    site, tmp_path, monkeypatch
):
    from tensorflow_datasets.core import shuffle

    table = "".join(f"{n} dogs\t{n} Hunde\n" for n in range(400))
    site.files["en-de.bicleaner07.txt.gz"] = gzip.compress(table.encode())
    expected = read("tfds:para_crawl/ende")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "other"))
    monkeypatch.setitem(sys.modules, "array_record", None)
    monkeypatch.setattr(shuffle, "MAX_MEM_BUFFER_SIZE", 100)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))  # As on macOS.
    try:
        assert read("tfds:para_crawl/ende") == expected != sorted(expected)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_parquet_holds_every_example_or_is_refused(site, tmp_path):
    import tensorflow_datasets as tfds

    from tx.data.readers.tfds_records import write_parquet

    table = "".join(f"{n} dogs\t{n} Hunde\n" for n in range(5000))
    site.files["en-de.bicleaner07.txt.gz"] = gzip.compress(table.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "array_record", None)
        assert len(set(read("tfds:para_crawl/ende"))) == 5000
    theirs = tfds.builder("para_crawl/ende", data_dir=tmp_path / "tfds").as_data_source("train")
    assert read("tfds:para_crawl/ende:train[4500:4501]")[0][0] == theirs[4500]["en"].decode()
    (file,) = tmp_path.glob("tfds/para_crawl/ende/*/*.parquet*")
    write_parquet(file, [(0, b"")] * 100)
    with pytest.raises(UserError, match="has 100 of its 5,000 examples"):
        read("tfds:para_crawl/ende")


@pytest.mark.parametrize(
    ("spec", "target", "words"),
    [
        ("tfds:wmt14_translate/cs-en", "cs", "manual download into .*format.0.tar.* from http"),
        ("tfds:wmt14_translate/de-en", "fr", "'de', 'en'"),
        ("tfds:ted_multi_translate", "yo", "'ar', 'az'"),
        ("tfds:newsroom", "de", "manual download into .*downloads.manual"),
    ],
)
def test_refusals_come_before_any_download(site, spec, target, words):
    with pytest.raises(UserError, match=words):
        read(spec, target=target)
    assert not site.asked


@pytest.mark.skipif(bool(importlib.util.find_spec("tensorflow")), reason="has TensorFlow")
def test_a_true_need_for_tensorflow_is_named_before_any_download(site):
    with pytest.raises(UserError, match="needs tensorflow. Install it"):
        read("tfds:sun397")
    assert not site.asked


@pytest.mark.parametrize(
    ("files", "words"), [({"ted_talks.tar.gz": b"cut"}, "not usable.*\n.*delete"), ({}, "404")]
)
def test_a_bad_download_is_named_and_the_library_left_as_it_was(site, files, words):
    from etils.epath import backend
    from tensorflow_datasets.core.download import extractor

    before, site.files = (extractor.tf, backend.os_backend.open), files
    with pytest.raises(UserError, match=words):
        read("tfds:ted_multi_translate")
    assert extractor.tf is before[0] and backend.os_backend.open == before[1]
