"""That search, with a model's own state and steps, finds what plain loops over its logits find."""

import itertools

import jax
import numpy as np

from tx.contract.claims import require, require_close
from tx.contract.subject import Subject
from tx.contract.toys import END, ROWS, WORDS, sentences, unpacked

_DRAWS = 12  # Of weights. Many a random model repeats one word, whatever search feeds it.
_STATE = (
    "Search moves the rows of a model's state, so each of its arrays must start with the batch's "
    "axis, and all that differs between hypotheses belongs in state.hypotheses."
)


def beam_1_is_greedy(subject: Subject, devices: int = 1) -> None:
    for seed in range(_DRAWS):
        _compare_with_greedy(subject.redrawn(seed), devices)


def a_wide_beam_finds_what_brute_force_finds(subject: Subject) -> None:
    for seed in range(_DRAWS):
        _compare_with_brute_force(subject.redrawn(seed))


def _compare_with_greedy(subject: Subject, devices: int) -> None:
    sources, expected = sentences(0, [2, 5, 3, 7, 4, 6]), []
    for source in sources:
        target: list[int] = []
        while END not in target:
            logits = subject.logits(unpacked([source], [[*target, END]]))[0, len(target)]
            is_full = len(target) == len(source) + 2
            allowed = [END] if is_full else [*WORDS, END] if target else [*WORDS]
            target.append(allowed[logits[allowed].argmax()])
        expected.append(target)
    # In so small a batch, sentences take over each other's rows.
    found = subject.search(sources, devices, beam=1, extra_length=3, batch_size=2)
    require(
        found == expected,
        f"Search gives the ids {found}, but the likeliest at each step are {expected}. {_STATE}",
    )


def _compare_with_brute_force(subject: Subject) -> None:
    sources, nbest = sentences(0, [4, 6, 9]), 2
    every = [[*words, END] for n in (1, 2, 3) for words in itertools.product(WORDS, repeat=n)]
    totals = np.zeros((len(sources), len(every)))
    for (i, source), start in itertools.product(enumerate(sources), range(0, len(every), ROWS)):
        some = every[start : start + ROWS]
        log_probs = np.asarray(jax.nn.log_softmax(subject.logits(unpacked([source] * ROWS, some))))
        for row, ids in enumerate(some):
            totals[i, start + row] = log_probs[row, range(len(ids)), ids].sum()
    for alpha in 0.0, 0.6, 5.0, 9.0:
        scores = totals / np.array([((5 + len(ids)) / 6) ** alpha for ids in every])
        found = subject.candidates(
            sources, nbest=nbest, beam=36, max_length=4, length_penalty=alpha, batch_size=1
        )
        for row, candidates in zip(scores, found, strict=True):
            true = dict(zip((tuple(ids[:-1]) for ids in every), row, strict=True))
            require_close(
                [[each.score, true.get(tuple(each.ids), 0)] for each in candidates],
                [[best, best] for best in sorted(row, reverse=True)[:nbest]],
                f"A beam that holds every hypothesis misses or misjudges the best. {_STATE}",
            )
