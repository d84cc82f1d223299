"""What training and search rely on in a model's logits."""

import jax
import numpy as np

from tx.contract.claims import is_finite, require, require_close
from tx.contract.subject import Subject
from tx.contract.toys import END, LENGTH, ROWS, WORDS, packed, sentences, unpacked

_ROUNDING = 1e-6
_ONLY_ATTENTION_MIXES = (
    "Only an attention may mix tokens, and only as its mask allows: a feed-forward network or a "
    "norm must treat each token by itself."
)


def steps_give_the_logits_of_the_full_pass(subject: Subject) -> None:
    sources = sentences(0, [5, 9, 2, LENGTH])
    targets = np.array([sentences(seed, [LENGTH] * ROWS) for seed in (1, 2)])  # Of two hypotheses.
    cache_length = LENGTH + 4  # The last steps outgrow it.
    state = first = subject.init_state(unpacked(sources, targets[0].tolist()), 2, cache_length)
    rows, positions, is_void = np.arange(ROWS), np.zeros(ROWS, int), np.zeros(ROWS, bool)
    for count in range(1, LENGTH + 1):
        beams = [unpacked(sources, own) for own in targets.tolist()]
        ids = np.stack([beam.target.ids[rows, positions] for beam in beams], axis=1)
        logits, state = subject.step(state, ids, positions)
        is_void |= state.overflowed
        require(
            not is_void[2 * (positions + 1) <= cache_length].any(),
            "The state says that it overflowed, though its cache was long enough.",
        )
        whole = np.stack([subject.logits(beam)[rows, positions] for beam in beams], axis=1)
        require_close(
            logits[~is_void],
            whole[~is_void],
            f"Step {count} of decoding gives other logits than a pass over whole rows, so search "
            "would use another model than was trained. In a step, x is [batch, beam, d_model], "
            "each sentence has its own position, and cached keys are in no order: go by positions "
            f"and masks, never by an index. {_ONLY_ATTENTION_MIXES}",
        )
        # As in search, hypotheses change places, and at times both descend from one.
        parents = [1, 1] if count == 5 else [1, 0]
        hypotheses = jax.tree.map(lambda x, p=parents: x[:, p], state.hypotheses)
        is_read = np.arange(LENGTH) < positions[:, None]
        targets = np.where(is_read, targets[parents], targets)
        state, positions = state._replace(hypotheses=hypotheses), positions + 1
        if count == 3:  # And a row starts anew while the others go on.
            state = jax.tree.map(lambda new, old: np.concatenate([new[:1], old[1:]]), first, state)
            positions[0] = 0


def a_later_token_changes_no_earlier_logit(subject: Subject) -> None:
    sources, (target,) = [[2, END]], sentences(0, [LENGTH])
    before = subject.logits(unpacked(sources, [target]))[0]
    for place in range(LENGTH - 1):
        word = next(word for word in WORDS if word != target[place])
        after = subject.logits(unpacked(sources, [[*target[:place], word, *target[place + 1 :]]]))
        require_close(
            after[0, : place + 1],
            before[: place + 1],
            f"The target's token {place + 1} changes the logits that are to predict it or an "
            f"earlier one, so training could read off the answer. {_ONLY_ATTENTION_MIXES}",
            _ROUNDING,
        )


def the_source_and_the_last_token_change_the_logits(subject: Subject) -> None:
    before, *others = (
        subject.logits(unpacked([source], [[2, 3, word, 4, END]]))[0, 3]
        for source, word in (([2, END], 2), ([3, 4, END], 2), ([2, END], 3))
    )
    require(is_finite(before), "The logits hold NaN or infinity.")
    for what, after in zip(("source", "last token of the target"), others, strict=True):
        require(
            np.abs(after - before).max() > _ROUNDING,
            f"Another {what} gives the same logits, so the decoder does not read it.",
        )


def padding_packing_and_other_sentences_change_nothing(subject: Subject) -> None:
    sources, targets = sentences(0, [3, 7, 4, 9, 5, 6]), sentences(1, [8, 2, 5, 3, 7, 4])
    batch = packed(sources, targets)
    logits = subject.logits(batch)
    by_labels = {
        tuple(batch.labels[row][segments == segment]): logits[row][segments == segment]
        for row, segments in enumerate(np.asarray(batch.target.segments))
        for segment in set(segments) - {0}
    }
    require(by_labels.keys() == set(map(tuple, targets)), "Packing has changed the targets.")
    for source, target in zip(sources, targets, strict=True):
        require_close(
            by_labels[tuple(target)],
            subject.logits(unpacked([source], [target]))[0, : len(target)],
            "A pair has other logits in a row with other pairs than alone with padding. Go by a "
            f"token's position and segment, never by its index in the row. {_ONLY_ATTENTION_MIXES}",
        )


def a_row_of_only_padding_gives_no_nan(subject: Subject) -> None:
    # Beside a source that fills its row, the target's padding may see no key at all.
    batch = unpacked([[2, END], *sentences(0, [LENGTH])], [[3, END], [4, END]])
    require(
        is_finite(subject.logits(batch)),
        "Padding gives NaN or infinity, which would reach the gradient. Mask with a large finite "
        "number and not with -inf, and divide by no count or sum that can be 0.",
    )
