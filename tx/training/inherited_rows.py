"""A parent's weights, with their rows arranged for a vocabulary that has grown or shrunk."""

import unicodedata
from collections.abc import Sequence

import jax
import numpy as np

from tx.config import Config
from tx.config.language_codes import related_codes
from tx.data.adapted_vocabulary import adapted_vocabulary
from tx.data.spm_edits import spellings
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.models import build_model, param_shapes
from tx.nn.types import Params
from tx.storage.workdir import Workdir
from tx.training.preparation import Run
from tx.translation.loading import read_model


def parents_params(source: Workdir, run: Run) -> Params:
    """The weights from which a run that fine-tunes starts."""
    _, vocabulary, params = read_model(source, None)
    if adapted_vocabulary(run.corpus, vocabulary) != run.vocabulary:
        raise UserError(f"{source.name} has changed since this run began. Start anew.")
    return with_rows_for(run.vocabulary, vocabulary, params, run.config)


def with_rows_for(
    vocabulary: Vocabulary, parent: Vocabulary, params: Params, config: Config
) -> Params:
    """An old piece keeps its row. A new one gets the mean of its `ancestors`.

    One that has none, such as a tag, is drawn from a normal fit to the old rows.
    """
    if vocabulary.pieces == parent.pieces:
        return params
    ids, sources = (
        {piece: i for i, piece in enumerate(parent.pieces)},
        ancestors(vocabulary, parent),
    )
    old = [ids.get(piece, 0) for piece in vocabulary.pieces]
    random = np.random.RandomState(config.train.seed)

    def arranged(weights: np.ndarray, larger: jax.ShapeDtypeStruct) -> np.ndarray:
        for axis in np.flatnonzero(np.subtract(larger.shape, weights.shape)).tolist():
            before, weights = np.moveaxis(weights, axis, 0), weights.take(old, axis)
            fit = (before.mean(0), before.std(0)) if not all(sources.values()) else ()
            for row, own in sources.items():
                np.moveaxis(weights, axis, 0)[row] = (
                    before[own].mean(0) if own else random.normal(*fit)
                )
        return weights

    # What would be larger with one more piece has a row for each.
    larger = param_shapes(build_model(config.override({"data.vocab_size": parent.size + 1})))
    return jax.tree.map(arranged, params, larger)


def ancestors(vocabulary: Vocabulary, parent: Vocabulary) -> dict[int, list[int]]:
    """For each new id, the parent's ids that spelt its text, or those of related languages."""
    ids = {piece: i for i, piece in enumerate(parent.pieces)}
    new = {piece: i for i, piece in enumerate(vocabulary.pieces) if piece not in ids}
    found: dict[int, list[int]] = {i: [] for i in new.values()}
    for code, token in vocabulary.language_tokens.items():
        if token in new:
            related = related_codes(code, tuple(parent.languages)) or parent.languages
            found[new[token]] = [ids[parent.language_tokens[each]] for each in related]
    words = [piece for piece in new if piece not in vocabulary.reserved]
    ways = [spellings(model, words) for model in dict.fromkeys(parent.tokenisers) if words]
    for piece, *own in zip(words, *ways, strict=True):
        best = min(own, key=lambda parts: (sum(x not in ids for x in parts), len(parts)))
        found[new[piece]] = _ids_of(best, ids) or [parent.unknown_id]
    return found


def _ids_of(parts: Sequence[str], ids: dict[str, int]) -> list[int]:
    """What the parent could not spell stands on its plain letters, as č does on c."""
    known = ([part] if part in ids else unicodedata.normalize("NFKD", part) for part in parts)
    return [ids[piece] for pieces in known for piece in pieces if piece in ids]
