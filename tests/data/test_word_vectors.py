import gzip
import tracemalloc

import numpy as np
import pytest

import tx
from tests.runs import small
from tx.data.joint_vocabulary import learn_vocabulary
from tx.data.readers.vectors import read_vectors
from tx.data.tokenised import TokenisedPairs
from tx.data.word_vectors import match_words, place_vectors, start_from_vectors
from tx.storage.workdir import Workdir

WORDS = ["the", "2", "学生", "café", "new"]
VALUES = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def assert_reads(path):
    found = read_vectors(path, {*WORDS[1:], "absent"})
    assert list(found) == WORDS[1:]
    np.testing.assert_array_equal(list(found.values()), VALUES[1:])


@pytest.mark.parametrize(
    "name", ["w.txt", "w.vec", "w.bin", "w.bin.gz", "glove.txt", "glove.txt.gz"]
)
def test_files_that_gensim_writes(name, tmp_path):
    vectors = pytest.importorskip("gensim.models").KeyedVectors(4)
    vectors.add_vectors(WORDS, VALUES)
    options = {"binary": ".bin" in name, "write_header": "glove" not in name}
    vectors.save_word2vec_format(str(tmp_path / name), **options)
    assert_reads(tmp_path / name)


def lines(separator=" "):
    return [separator.join([w, *map(str, row)]) for w, row in zip(WORDS, VALUES, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff5 4\r\n" + " \r\n".join(lines()),
        "\n\n".join(lines("\t")) + "\n\n",
        "\n".join(["new york 1 2 3 4", ". . . 1 2 3 4", "\u00a0 2 2 3 4", *lines(), "new 0 0 0 0"]),
    ],
    ids=["windows", "tabs and empty rows", "words with spaces, and a repeat"],
)
def test_files_as_they_are_saved(text, tmp_path):
    (tmp_path / "w.txt").write_bytes(text.encode())
    assert_reads(tmp_path / "w.txt")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("w.txt", b"", "line 1"),
        ("w.txt", b"My vectors\nthe 1 2\n", "line 1"),
        ("w.txt", b"the 1 2\rnew 3 4\r", "LF or CRLF"),
        ("w.txt", b"the 1,5 2,5\n", "line 1"),
        ("w.txt", b"the 1 2 3\nnew 1 2\n", "line 2: not a word and 3 numbers"),
        ("w.txt", b"the 1 2 3\nother 1", "line 2"),
        ("w.vec", b"3 2\nthe 1 2\n", "header says 3"),
        ("w.vec", b"1 2\nthe 1 nan\n", "not finite"),
        ("w.bin", b"2 2\nthe 12345678new 123", "ends after 1 of its 2"),
        ("w.bin", b"\xba\x16O/\x0c\0\0\0", "From fastText, give the .vec"),
        ("w.txt.gz", gzip.compress(b"the 1 2\n" * 99)[:-9], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_named(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tx.UserError, match=f"{name}.*{words}"):
        read_vectors(tmp_path / name, set(WORDS))


def test_memory_follows_the_vocabulary_and_not_the_file(tmp_path):
    (tmp_path / "w.vec").write_text("".join(f"w{i}{' 0.5' * 50}\n" for i in range(50_000)))
    tracemalloc.start()
    assert len(read_vectors(tmp_path / "w.vec", {"w7", "w49999"})) == 2
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 500_000


@pytest.mark.parametrize("d_model", [4, 3, 9])
def test_vectors_take_the_width_and_scale_of_the_random_start(d_model):
    random = np.random.default_rng(1).normal(0, 0.1, (50, d_model)).astype(np.float32)
    flat = VALUES[:, :3] @ VALUES[:3] * 40  # Of rank 3, so that three columns can hold them.
    table = place_vectors(random, dict(enumerate(WORDS)), dict(zip(WORDS, flat, strict=True)))
    placed = table[:5, :4]
    assert np.sqrt(np.mean(placed**2)) == pytest.approx(random.std(), rel=1e-4)
    ours, theirs = (x @ x.T / np.sum(x**2) for x in (placed, flat))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_array_equal(table[5:], random[5:])


def test_pieces_that_share_a_word_stay_distinct():
    vectors = {"the": VALUES[0]}
    words = match_words(["the", "▁The", "▁the", "▁"], vectors)
    table = place_vectors(np.random.default_rng(0).normal(size=(4, 4)), words, vectors)
    assert set(words) == {0, 1, 2} and len(np.unique(table, axis=0)) == 4
    np.testing.assert_allclose(table[2] / table[2, 0], VALUES[0] / VALUES[0, 0], rtol=1e-5)


def test_word2vec_puts_words_of_one_topic_together_and_repeats_itself():
    pytest.importorskip("gensim")
    random, topics = np.random.default_rng(0), [list("abcdefgh"), list("stuvwxyz")]
    texts = [" ".join(random.choice(topics[i % 2], 9)) for i in range(4000)]
    vocabulary = learn_vocabulary(texts, 400)
    pairs = TokenisedPairs(np.concatenate(vocabulary.encode_source(texts)), np.full((2000, 2), 10))
    start = random.normal(size=(vocabulary.size, 16))
    table, again = (start_from_vectors(start, "word2vec", vocabulary, pairs, 0) for _ in range(2))
    np.testing.assert_array_equal(table, again)
    rows = table[[vocabulary.pieces.index(f"▁{word}") for word in sum(topics, [])]]
    similar = np.corrcoef(rows)
    assert min(similar[:8, :8].min(), similar[8:, 8:].min()) > similar[:8, 8:].max()


def test_frozen_vectors_survive_training_and_the_file_is_needed_only_at_the_start(tmp_path, capsys):
    vector = np.arange(1.0, 17)
    (path := tmp_path / "w.txt").write_text(f"the {' '.join(map(str, vector))}\n")
    config = small({"model.word_vectors": path, "train.freeze": "embedding", "train.steps": 5})
    before = tx.train(config, tmp_path / "run", devices=1).params
    assert "Word vectors cover 2 of 600 pieces" in capsys.readouterr().err
    path.unlink()
    tx.train(config.override({"train.steps": 10}), tmp_path / "run", devices=1)
    after = tx.load(tmp_path / "run", checkpoint="last").params
    row = after["embedding"][Workdir(tmp_path / "run").read_vocabulary().pieces.index("▁the")]
    np.testing.assert_allclose(row / row[0], vector, rtol=1e-5)
    np.testing.assert_array_equal(before["embedding"], after["embedding"])
    assert not np.allclose(before["decoder_norm"]["scale"], after["decoder_norm"]["scale"])
