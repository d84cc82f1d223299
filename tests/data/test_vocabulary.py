import io

import jax.numpy as jnp
import numpy as np
import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from tx.config.sections import DataConfig
from tx.data.corpus import read_pairs
from tx.data.imported_vocabulary import ImportedVocabulary
from tx.data.joint_vocabulary import learn_vocabulary
from tx.data.text import clean
from tx.errors import UserError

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


def test_one_sentence_or_many_become_ids_and_pieces_and_come_back():
    theirs = sentencepiece.SentencePieceProcessor(model_proto=VOCABULARY.tokenisers[0])
    texts = [*SENTENCES[:3], "傘", ""]
    rows = VOCABULARY.encode(iter(texts))
    assert rows == theirs.encode(texts, add_eos=True)
    assert VOCABULARY.to_pieces(texts) == theirs.encode(texts, out_type=str, add_eos=True)
    assert VOCABULARY.decode(rows) == texts
    assert VOCABULARY.encode(f" {texts[0]}\t\n") == rows[0]
    assert VOCABULARY.to_pieces("傘") == ["▁", "<0xE5>", "<0x82>", "<0x98>", "</s>"]
    assert VOCABULARY.decode([VOCABULARY.start_id, *rows[0]]) == texts[0]


def test_only_a_target_keeps_its_no_break_space():
    for side, expected in ("source", "5 kg"), ("target", "5\u00a0kg"):
        assert VOCABULARY.decode(VOCABULARY.encode("5\u00a0kg", side), side) == expected


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_arrays_are_decoded_up_to_the_end_token(array):
    rows = VOCABULARY.encode(SENTENCES[:2])
    padded = array([row + [-1, 70] + [70] * (40 - len(row)) for row in rows])
    assert VOCABULARY.decode(padded) == VOCABULARY.decode(list(padded)) == SENTENCES[:2]
    assert VOCABULARY.decode(padded[1]) == VOCABULARY.decode(list(padded[1])) == SENTENCES[1]


def test_an_imported_vocabulary_has_its_own_tokeniser_for_each_side_and_a_prefix():
    def letters(text):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([text]), model_writer=model, model_type="char", minloglevel=2
        )
        return model.getvalue()

    pieces = ["</s>", "<unk>", ">>de<<", "▁", "a", "b", "ü", "<pad>"]
    special = {"start_id": 7, "end_id": 0, "unknown_id": 1, "unwritable_ids": [7]}
    numbering = {"pieces": pieces, "source_prefix": [2], **special}
    vocabulary = ImportedVocabulary(numbering, letters("a b"), letters("b ü"))
    assert vocabulary.encode("a b") == [2, 3, 4, 3, 5, 0]
    assert vocabulary.to_pieces("bü☂", "target") == ["▁", "b", "ü", "<unk>", "</s>"]
    assert vocabulary.decode([[2, 3, 4, 3, 5, 0], [3, 4]]) == ["a b", "a"]
    assert vocabulary.decode([7, 3, 5, 6, 1, 0, 7], "target") == "bü"


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        *(("encode", arguments) for arguments in [(b"a",), (None,), ([["a"]],), ("a", "de")]),
        *(("decode", (ids,)) for ids in ["a", 5, [-1], [10**6], [5.0], ["▁a"], [[[5]]], [[5], 5]]),
        ("decode", ([5], 1)),
    ],
)
def test_what_is_no_text_or_no_id_is_refused(method, arguments):
    with pytest.raises(UserError):
        getattr(VOCABULARY, method)(*arguments)
