"""Embeddings that start from word vectors: trained on the run's subwords, or read from a file."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from tx.data.readers.vectors import Vector, read_vectors
from tx.data.tokenised import TokenisedPairs
from tx.data.vocabulary import SPACE_MARK, Vocabulary
from tx.errors import UserError
from tx.runtime.extras import require
from tx.runtime.messages import say

Table = Float[np.ndarray, "vocabulary d_model"]

WORD2VEC = "word2vec"
_SAMPLE_TOKENS = 20_000_000  # word2vec runs on one thread, to be repeatable, so its text is capped.


def check_source(source: str) -> None:
    """Finds what is missing before the corpus is prepared."""
    if source == WORD2VEC:
        require("word2vec", f"`model.word_vectors`={WORD2VEC}")
    elif not Path(source).expanduser().is_file():
        raise UserError(f"`model.word_vectors`={source} is neither a file nor the word {WORD2VEC}.")


def start_from_vectors(
    random: Table, source: str, vocabulary: Vocabulary, pairs: TokenisedPairs, seed: int
) -> Table:
    """The random embeddings, with the rows replaced that `source` has a vector for."""
    pieces, d_model = vocabulary.pieces, random.shape[1]
    if source == WORD2VEC:
        vectors = _train(pairs, pieces, d_model, seed)
        words = {row: piece for row, piece in enumerate(pieces) if piece in vectors}
    else:
        wanted = {word for piece in pieces for word in _spellings(piece)}
        vectors = read_vectors(Path(source).expanduser(), wanted)
        words = match_words(pieces, vectors)
    if not words:
        raise UserError(
            f"`model.word_vectors`={source} has no word of the vocabulary. "
            "Is it in another language?"
        )
    share, width = len(words) / len(pieces), len(next(iter(vectors.values())))
    change = "reduced by SVD" if width > d_model else "filled up with random values"
    say(
        f"Word vectors cover {len(words):,} of {len(pieces):,} pieces ({share:.0%})."
        + (f" Their width of {width} is {change} to {d_model}." if width != d_model else "")
    )
    return place_vectors(random, words, vectors)


def match_words(pieces: Sequence[str], vectors: Mapping[str, Vector]) -> dict[int, str]:
    """The word whose vector each row takes, closest spellings first."""
    matches = [
        (rank, not piece.startswith(SPACE_MARK), row, word)
        for row, piece in enumerate(pieces)
        for rank, word in enumerate(_spellings(piece))
        if word in vectors
    ]
    words: dict[int, str] = {}
    for *_, row, word in sorted(matches):
        words.setdefault(row, word)
    return words


def place_vectors(random: Table, words: Mapping[int, str], vectors: Mapping[str, Vector]) -> Table:
    """Puts the vectors in their rows, at the width and the scale of the random start."""
    rows, d_model = list(words), random.shape[1]
    found = np.stack([vectors[word] for word in words.values()]).astype(np.float64)
    if found.shape[1] > d_model:
        found = found @ np.linalg.eigh(found.T @ found).eigenvectors[:, -d_model:]
    found *= random.std() / max(np.sqrt(np.mean(found**2)), 1e-30)
    # "▁dog", "dog" and "▁Dog" may share a word. Equal rows would get equal logits, so they mix.
    first = {word: row for row, word in reversed(list(words.items()))}
    is_repeat = np.array([first[word] != row for row, word in words.items()])[:, None]
    table, columns = random.copy(), slice(found.shape[1])
    table[rows, columns] = np.where(is_repeat, (found + random[rows, columns]) / 2**0.5, found)
    return table


def _spellings(piece: str) -> list[str]:
    word = piece.removeprefix(SPACE_MARK)
    return [word, word.lower(), piece] if word else []


def _train(
    pairs: TokenisedPairs, pieces: Sequence[str], width: int, seed: int
) -> dict[str, Vector]:
    from gensim.models import Word2Vec

    say("Training word2vec.")
    ends = np.cumsum(pairs.lengths, dtype=np.int64).reshape(-1, 2)
    stride = len(pairs.ids) // _SAMPLE_TOKENS + 1
    spans = np.stack([ends - pairs.lengths, ends], axis=-1)[::stride].reshape(-1, 2)

    class Sentences:  # gensim reads them once for each epoch.
        def __iter__(self) -> Iterator[list[str]]:
            return ([pieces[i] for i in pairs.ids[start:end].tolist()] for start, end in spans)

    model = Word2Vec(Sentences(), vector_size=width, sg=1, min_count=1, seed=seed, workers=1)
    # Skip-gram vectors share one large component, which tells no piece from another.
    centred = model.wv.vectors - model.wv.vectors.mean(axis=0)
    return dict(zip(model.wv.index_to_key, centred, strict=True))
