"""Compression, JSON, bars, zip, SGML, XML and PO, and the advice for what is none of them."""

import bz2
import gzip
import io
import json
import lzma
import tracemalloc
import zipfile

import pyarrow as pa
import pytest
from translate.storage import pypo, tmx, xliff

from tests.sentences import CHINESE, ENGLISH, GERMAN
from tx.config.directions import UNNAMED
from tx.config.sections import DataConfig
from tx.data import text
from tx.data.corpus import read_pairs
from tx.data.readers.sgml import read_sentences
from tx.errors import UserError
from tx.translation.scored_pairs import given_sets

PAIRS = [*zip(ENGLISH[:3], GERMAN, strict=False), ('Salt & <b> "pepper".', "Salz & 'Pfeffer'.")]
TURNED = [pair[::-1] for pair in PAIRS]
TABLE = "".join(f"{a}\t{b}\n" for a, b in PAIRS)
RECORDS = [{"en": a, "de": b} for a, b in PAIRS]
SIDES = dict(zip(("en", "de"), map(list, zip(*PAIRS, strict=True)), strict=True))
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "XZ": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str) else "\n".join(content))
    return out.getvalue()


def written(kind):
    """The pairs, as translate-toolkit writes them."""
    if kind == "tmx":
        store = tmx.tmxfile(sourcelanguage="en")
        for a, b in PAIRS:
            store.addtranslation(a, "en", b, "de")
        return bytes(store)
    store = xliff.xlifffile() if kind == "xlf" else pypo.pofile()
    for a, b in PAIRS:
        store.addsourceunit(a).target = b
    store.settargetlanguage("de")
    return bytes(store)


def memory(units, prolog=""):
    return f"{prolog}<tmx><header/><body>{units}</body></tmx>"


def unit(**texts):
    variants = (f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in texts.items())
    return f"<tu>{''.join(variants)}</tu>"


@pytest.mark.parametrize("packing", PACKERS)
def test_any_text_format_may_be_compressed(read_files, packing):
    pack = PACKERS[packing]
    plain = {"tsv": TABLE.encode(), "json": json.dumps(RECORDS).encode(), "tmx": written("tmx")}
    for kind, content in plain.items():
        assert read_files({f"a.{kind}.{packing}": pack(content)}) == PAIRS
    assert read_files({f"a.tsv.{packing}": pack(TABLE.encode()) * 2}) == PAIRS * 2
    for broken in pack(TABLE.encode())[:-9], TABLE.encode():
        with pytest.raises(UserError, match=rf"a\.tsv\.{packing} is cut short"):
            read_files({f"a.tsv.{packing}": broken})


@pytest.mark.parametrize(
    "document",
    [
        RECORDS,
        PAIRS,
        {"version": "1", "data": [{"translation": record} for record in RECORDS]},
        SIDES,
        {code: dict(enumerate(texts)) for code, texts in SIDES.items()},
        {"columns": ["de", "en"], "index": [0, 1, 2, 3], "data": TURNED},
        {f"s{n}": record for n, record in enumerate(RECORDS)},
    ],
)
def test_layouts_of_json(read_files, document):
    for indent in None, 1:
        content = "\ufeff" + json.dumps(document, indent=indent)
        assert read_files({"a.json": content}, "en", "de") == PAIRS


def test_json_on_one_long_line_and_beyond_its_limit(read_files, monkeypatch):
    content = json.dumps([{"en": "a " * 300_000, "de": "b"}] * 2)
    assert len(read_files({"a.json": content})) == 2
    monkeypatch.setattr(text, "MAX_WHOLE", 1_000_000)
    with pytest.raises(UserError, match="over 1,000,000 bytes.*JSON Lines"):
        read_files({"a.json": content})


def test_a_name_that_tells_nothing_leaves_it_to_the_content(read_files):
    bars = [f"{a} ||| {b} ||| 0.5" for a, b in PAIRS]
    for content in TABLE, bars, list(map(json.dumps, RECORDS)), written("tmx"):
        assert read_files({"corpus": content}) == PAIRS
    assert read_files({"a.txt": bars}) == PAIRS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "a ||| b\n ||| \nc ||| \nd ||| e\n"),
        ("a.tsv", "id\tsrc\ttgt\n1\ta\tb\n\t\t\n3\tc\t\n4\td\te\n"),
        ("a.tmx", memory(unit(en="a", de="b") + unit() + unit(en="c") + unit(en="d", de="e"))),
    ],
)
def test_blank_rows_keep_their_places(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    (read,) = given_sets(DataConfig(), [UNNAMED], tmp_path / name)
    assert (read.pairs, read.rows, read.row_count) == ([("a", "b"), ("d", "e")], [0, 3], 4)


def test_what_a_zip_may_hold(read_files):
    opus = {f"x/Books.de-en.{code}": texts for code, texts in SIDES.items()}
    opus |= {"README": "a", "LICENSE": "b", "x/Books.de-en.xml": "<a/>", "__MACOSX/._x": "c"}
    assert read_files({"a.zip": zipped(opus)}, "en") == PAIRS
    assert read_files({"a.zip": zipped(opus)}) == TURNED
    assert read_files({"a.zip": zipped(opus | {"x/Books.zh": CHINESE[:4]})}, "en", "de") == PAIRS
    assert read_files({"deu-eng.zip": zipped({"deu.txt": TABLE, "_about.txt": "a"})}, "en") == PAIRS
    for content, message in [
        (zipped(opus | {"test.en": "a", "test.de": "b"}), "holds test.de, test.en.*Unpack it"),
        (zipped(opus, zipfile.ZIP_BZIP2), "unusual method"),
        (zipped({"a.zip": "a"}), "Unpack it first"),
        (zipped(opus)[:-30], "cannot be read as a zip"),
        (zipped(opus, zipfile.ZIP_STORED).replace(b"kettle", b"cattle"), "damaged"),
        (zipped({"a.tsv": "a" * 3_000_000}), "over 1,000,000 characters"),
    ]:
        with pytest.raises(UserError, match=message):
            read_files({"a.zip": content}, "en", "de")


def sgml(**documents):
    def document(name, texts):
        segments = (f'<seg id="{n}">{text}</seg>\n' for n, text in enumerate(texts, 1))
        return f'<DOC sysid="ref" docid="{name}">\n<p>\n{"".join(segments)}</p>\n</DOC>\n'

    return f"<refset>\n{''.join(document(*item) for item in documents.items())}</refset>\n"


def test_sgml_is_aligned_by_its_ids(read_files, tmp_path):
    source, target = sgml(x=["a &amp; b", "R&D <3"], y=["c"]), sgml(y=["C"], x=["A\nB", "&copy"])
    expected = [("a & b", "A B"), ("R&D <3", "&copy"), ("c", "C")]
    assert read_files({"a.xml": source, "b.xml": target}) == expected
    assert list(read_sentences(tmp_path / "a.xml")) == [a for a, _ in expected]
    assert read_files({"a.sgm": source, "b": ["A B", "&copy", "C"]}) == expected
    with pytest.raises(UserError, match="do not have the same segments"):
        read_files({"a.sgm": source, "b.sgm": sgml(x=["A"], y=["B", "C"])})
    with pytest.raises(UserError, match="ends inside a <seg>"):
        read_files({"a.sgm": source, "b.sgm": target.partition("B")[0]})


def test_the_lines_about_a_talk_are_no_pairs_but_other_markup_is(read_files):
    about = ["<url>http://www.ted.com/talks/x</url>", "<talkid>1</talkid>"]
    assert read_files({f"a.{code}": about + texts for code, texts in SIDES.items()}) == PAIRS
    assert read_files.counts == {"markup": 2}
    assert len(read_files({"a": ["<title>a</title>", "<doc>"], "b": ["<title>b", "<doc>"]})) == 2


@pytest.mark.parametrize("kind", ["tmx", "xlf", "po"])
def test_what_another_library_writes_is_read_in_both_directions(read_files, kind):
    files = {f"a.{kind}": written(kind)}
    assert read_files(files) == read_files(files, "en", "de") == PAIRS
    assert read_files(files, "German", "en") == read_files(files, "de") == TURNED
    with pytest.raises(UserError, match="no pairs of en and fr: it holds.* de"):
        read_files(files, "en", "fr")


def test_a_memory_of_several_languages_and_regions(read_files):
    files = {
        "a.tmx": memory(unit(en="a", **{"zh-CN": "b", "zh-TW": "c"}) + unit(en_GB="d", fr="e"))
    }
    assert read_files(files, "en", "zh-TW") == [("a", "c")]
    assert read_files(files, "fr", "en") == [("e", "d")]
    with pytest.raises(UserError, match="zh-CN and zh-TW for zh"):
        read_files(files, "en", "zh")
    with pytest.raises(UserError, match="holds en, zh, fr. Choose two"):
        read_files(files)


def test_xliff_2_and_what_is_no_translation(read_files):
    second = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de">
        <file><unit><segment><source>a <pc>b</pc><ph/></source><target>c</target></segment>
        <ignorable><source> </source></ignorable>
        <segment><source>d</source><target>e</target></segment></unit></file></xliff>"""
    assert read_files({"a.xliff": second}) == [("a b", "c"), ("d", "e")]
    first = """<xliff><file source-language="en" target-language="de"><header/><body>
        <trans-unit><source>a<x ctype="lb"/><g>b</g></source><target>c<ph>{0}</ph></target>
        <alt-trans><target>x</target></alt-trans></trans-unit>
        <trans-unit><source>d</source><target state="needs-translation">d</target></trans-unit>
        <group translate="no"><trans-unit><source>e</source><target>e</target></trans-unit></group>
        </body></file></xliff>"""
    assert read_files({"a.xlf": first}) == [("a b", "c")]
    assert read_files.counts == {"unfinished": 1, "not to be translated": 1}


def test_wmt_takes_the_first_reference_and_no_system_output(read_files):
    def version(tag, code, *texts):
        segments = "".join(f'<seg id="{n}">{text}</seg>' for n, text in enumerate(texts, 1))
        return f'<{tag} lang="{code}"><p>{segments}</p></{tag}>'

    versions = version("src", "en", "a", "b") + version("hyp", "de", "x", "x")
    versions += version("ref", "de", "A", "B") + version("ref", "de", "y", "y")
    content = f"<dataset><collection><doc>{versions}</doc></collection></dataset>"
    assert read_files({"a.xml": content}) == [("a", "A"), ("b", "B")]


def test_plurals_contexts_and_the_charset_of_a_catalogue(read_files):
    content = (
        'msgid ""\nmsgstr "Content-Type: text/plain; charset=ISO-8859-1\\n"\n\n'
        'msgctxt "menu"\nmsgid "Op"\n"en"\nmsgstr "Öffnen"\n\n'
        'msgid "a cat"\nmsgid_plural "cats"\nmsgstr[0] "eine Katze"\nmsgstr[1] "Katzen"\n\n'
        '#~ msgid "old"\r\n#~ msgstr "alt"\n'
    )
    expected = [("Open", "Öffnen"), ("a cat", "eine Katze"), ("cats", "Katzen")]
    assert read_files({"a.po": content.encode("latin-1")}, "en", "de") == expected
    for broken in content.replace("ISO-8859-1", "UTF-8").encode("latin-1"), "no catalogue\n":
        with pytest.raises(UserError, match="a.po"):
            read_files({"a.po": broken})


def test_no_dtd_is_read_and_no_entity_expanded(read_files, tmp_path):
    (tmp_path / "tmx14.dtd").write_text("broken, if it were read <!")
    (tmp_path / "other.txt").write_text("other text")
    prolog = '<!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    assert read_files({"a.tmx": memory(unit(en="a&#233;", de="b"), prolog)}) == [("aé", "b")]
    nested = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    for declared in '<!ENTITY e9 SYSTEM "other.txt">', '<!ENTITY e0 "ha">' + nested:
        with pytest.raises(UserError, match="a.tmx.*entit"):
            read_files({"a.tmx": memory(unit(en="&e9;", de="b"), f"<!DOCTYPE tmx [{declared}]>")})


def test_a_memory_is_streamed(tmp_path):
    """Its pairs come before the fault at its end is met."""
    (path := tmp_path / "a.tmx").write_text(memory(unit(en="a", de="b") * 5000)[:-3])
    pairs = read_pairs([str(path)], DataConfig())
    assert next(pairs) == ("a", "b")
    with pytest.raises(UserError, match="not well-formed"):
        list(pairs)


@pytest.mark.parametrize(
    ("name", "start", "piece"),
    [
        ("a.tmx.gz", b"<tmx>", b"<a>" + b"x" * 999 + b"</a>"),
        ("a.csv.gz", b'en,de\n"', b'\n","' * 250),
    ],
)
def test_an_endless_unit_is_refused_in_little_memory(read_files, name, start, piece):
    content = gzip.compress(start) + gzip.compress(piece * 1000) * 1000
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="000,000 (bytes|characters)"):
            read_files({name: content})
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.tar.gz", b"", "Unpack it"),
        ("a.xls", b"", "Save it as .xlsx"),
        ("a.pdf", b"", "is a document"),
        ("a.srt", b"", "subtitles"),
        ("a.mo", b"\xde\x12\x04\x95\0\0", "its .po file"),
        ("a.parquet.gz", b"", "Unpack it first"),
        ("download", gzip.compress(b"a"), "must end in .gz"),
        ("a.bin", b"\0\1\2", "not text"),
        ("a.dat", "a,b\nc,d\n", "name it .csv"),
        ("train.pt", "Bom dia.\nOlá.\n", "both aligned files: train.pt,OTHER"),
        ("a.sgm", sgml(x=["a"]), "both aligned files: a.sgm,OTHER"),
        ("a.xml", "<cesAlign/>", "Moses or TMX"),
        ("a.xml", "<resources/>", "root <resources>"),
        ("a.json", json.dumps({"train": RECORDS, "test": RECORDS}), "several arrays"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_an_unknown_file_gets_advice_that_fits_it(read_files, name, content, advice):
    with pytest.raises(UserError, match=advice):
        read_files({name: content})
