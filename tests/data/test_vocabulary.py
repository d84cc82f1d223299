import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tx.config.sections import DataConfig
from tx.data.corpus import read_pairs
from tx.data.joint_vocabulary import learn_vocabulary
from tx.data.text import clean

SENTENCES = [
    "Größe, Maß und „Übung“.",
    "你好，世界！（真的？）",
    "The </s> and <unk> tags: <0x41> ½ ﬁ",
] * 20
VOCABULARY = learn_vocabulary(SENTENCES, 1000)


def round_trip(vocabulary, texts):
    rows = vocabulary.encode_target(texts)
    for row in rows:
        assert row.index(vocabulary.end_id) == len(row) - 1
        assert not set(row) & set(vocabulary.unwritable_ids)
    return [vocabulary.decode_target(row[:-1]) for row in rows]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.text() | st.sampled_from([*SENTENCES[:3], "▁", " ", "<s>", "⁇", "\ufffd"])))
def test_any_text_comes_back_unchanged(parts):
    text = clean("".join(parts).replace("\0", ""))
    assert round_trip(VOCABULARY, [text]) == [text]


def test_ids_that_spell_a_line_end_give_one_line():
    ids = [VOCABULARY.pieces.index(piece) for piece in ("<0x41>", "<0x0A>", "<0x0D>", "<0x42>")]
    assert VOCABULARY.decode_target(ids) == "A B"


@pytest.mark.parametrize("sentences", [["a", "b"], ["x" * 9000], ["a▁", "▁"], ["🙂"], SENTENCES])
@pytest.mark.parametrize("size", [1, 37_000])
def test_it_fits_a_corpus_too_small_and_a_size_too_small(sentences, size):
    vocabulary = learn_vocabulary(sentences, size)
    assert 260 < vocabulary.size < 1000
    assert round_trip(vocabulary, sentences) == sentences


def test_it_keeps_its_size_on_a_corpus_rich_in_characters():
    sentences = [
        f"{chr(0x4E00 + i)}{chr(0x4E00 + i % 300)}{chr(0x4E00 + i % 7)}" for i in range(5000)
    ]
    vocabulary = learn_vocabulary(sentences, 1000)
    assert vocabulary.size == 1000
    assert round_trip(vocabulary, sentences) == sentences


@pytest.mark.parametrize(
    "spec", ["{0}/tatoeba/cmn.txt", "{0}/multi30k/raw/train.en.gz,{0}/multi30k/raw/train.de.gz"]
)
def test_real_corpora_come_back_unchanged(spec, shared_data):
    texts = [text for pair in read_pairs([spec.format(shared_data)], DataConfig()) for text in pair]
    assert round_trip(learn_vocabulary(texts[::9], 2000), texts) == texts
