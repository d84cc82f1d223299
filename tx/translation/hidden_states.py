"""What each layer of a model makes of each token of a sentence and its translation."""

from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from tx.translation.labelled_pair import LabelledPair


@dataclass(frozen=True, eq=False)
class HiddenStates(LabelledPair):
    """The vector of every token after every layer, for one sentence and its translation.

    `translator.hidden_states` returns these. Each array is `[layers + 1, tokens, d_model]`. Index 0
    is what enters the stack's first layer, and index i what leaves its ith. The last is the stack's
    output, after its final norm if it has one. An LSTM gives only that last one, as does a
    plug-in's architecture unless it records more.

    Attributes:
        text: The source sentence.
        translation: The model's translation, or the one that it was given.
        source: The source's pieces, with the end token.
        target: The translation's pieces, with the end token.
        encoder: The states of the pieces in `source`.
        decoder: The decoder's states. Position i reads `decoder_input[i]` and predicts `target[i]`.

    Example:
        >>> states = translator.hidden_states("I am a student.")
        >>> sentence_vector = states.encoder[-1].mean(axis=0)
    """

    encoder: Float[np.ndarray, "encoder_states source d_model"] = field(repr=False)
    decoder: Float[np.ndarray, "decoder_states target d_model"] = field(repr=False)
