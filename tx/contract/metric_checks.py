"""What an evaluation and a sweep rely on in a metric. No config names one, so all are checked."""

from collections.abc import Sequence

from tx.config.kinds import KINDS
from tx.config.registry import names_of
from tx.contract.claims import require
from tx.contract.subject import Subject
from tx.translation.chosen_metrics import chosen_metrics, measure
from tx.translation.scored_pairs import ScoredPairs

_PAIRS = [
    ("The old man reads a book in the garden.", "Der alte Mann liest im Garten ein Buch."),
    ("Two dogs are running along the beach.", "Zwei Hunde laufen am Strand entlang."),
    ("Does the train to Bern leave at 9?", "Fährt der Zug nach Bern um 9 Uhr ab?"),
    ("Thank you, Anna!", "Danke, Anna!"),
]
_REFERENCES = [target for _, target in _PAIRS]
_TRANSLATIONS = {
    "the references themselves": _REFERENCES,
    "garbage": [" ".join(["zqx"] * len(text.split())) for text in _REFERENCES],
    "empty translations": [""] * len(_PAIRS),  # As a model that has hardly trained may give.
    "rough translations": [
        "der alte mann liest ein Buch im Garten",
        "Zwei Hunde Hunde Hunde laufen am Strand entlang, am Strand entlang.",
        "Fährt der Zug um 8?",
        "Danke, Anna!",
    ],
}


def added_metrics() -> Sequence[str]:
    return [name for name in names_of("metric") if name not in KINDS["metric"].built_in]


def scores(subject: Subject, name: str) -> dict[str, float]:
    metric = chosen_metrics(name, subject.config)[name]
    pairs, found = ScoredPairs("test", _PAIRS, [_REFERENCES], "13a"), {}
    for what, translations in _TRANSLATIONS.items():
        try:
            found[what] = measure(name, metric, pairs, translations)
        except Exception as error:
            error.add_note(f"This was the metric {name}, on {what}.")
            raise
    return found


def a_metric_gives_a_number_and_the_same_again(subject: Subject) -> None:
    for name in added_metrics():
        first, second = scores(subject, name), scores(subject, name)
        for what, score in first.items():
            require(
                second[what] == score,
                f"The metric {name} gives {score} and then {second[what]} for {what}. Runs are "
                "compared by it, so seed its random numbers and keep nothing between calls.",
            )


def a_metric_ranks_no_garbage_above_the_references(subject: Subject) -> None:
    for name in added_metrics():
        found = scores(subject, name)
        best = found["the references themselves"]
        for what in "garbage", "empty translations":
            require(
                found[what] <= best,
                f"The metric {name} gives {found[what]} for {what}, and {best} for the references "
                "themselves. A sweep takes the highest as the best, so negate an error rate.",
            )
