"""The rules of `data.clean`. docs/mixtures.md describes them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tx.config.languages import same_variety
from tx.data.identification import can_judge, identified, is_in_another_language
from tx.data.mixture import Part
from tx.data.splits import repeated
from tx.data.survey import Mask, Survey
from tx.data.text import Pair
from tx.runtime.messages import quote, say

RULES = "duplicates", "copies", "ratio", "language", "overlap"  # The first that applies counts.
_CHEAP = "duplicates", "copies", "ratio", "overlap"
_MUCH = 0.05  # Of the pairs.
_WIDEST_RATIO = 2
_SLACK = 10  # Characters that are added to both sides, since short sentences vary more.
_SAMPLE = 1_000  # Pairs of a corpus, by which its languages are judged.
_VICTIMS = 3  # Of each rule, that are shown.
_SHOWN = 70  # Characters a side.


class Cleaning(NamedTuple):
    """What the rules have done, or else what the cheap ones would do."""

    is_applied: bool
    pairs: int  # Before any was dropped.
    counts: dict[str, int]  # By rule.
    victims: Mapping[str, Sequence[Sequence[str]]]  # A few pairs of each rule.
    remarks: list[str]

    @property
    def dropped(self) -> dict[str, int]:
        return self.counts if self.is_applied else {}

    def report(self) -> None:
        for rule, count in self.dropped.items():
            say(f"Cleaning, {rule}: {count:,} dropped{', such as' if count else '.'}")
            for pair in self.victims.get(rule, ()):
                quote("  " + " → ".join(s[:_SHOWN] + "…" * (len(s) > _SHOWN) for s in pair))
        for remark in self.remarks:
            quote(remark)
        if not self.is_applied and (total := sum(self.counts.values())) > _MUCH * self.pairs:
            found = {rule: count for rule, count in self.counts.items() if count}
            say(
                f"`data.clean`={','.join(found)} would drop {total:,} pairs, or "
                f"{total / self.pairs:.0%}: {', '.join(f'{n:,} ({r})' for r, n in found.items())}. "
                "`tx.corpus` shows the result."
            )


def clean_corpus(
    survey: Survey, parts: Sequence[Part], held_out: Sequence[Pair]
) -> tuple[Mask, Cleaning]:
    """Which pairs `data.clean` keeps. `parts` has one for each corpus of the survey."""
    asked = survey.text.data.clean
    kept, remarks = np.ones(len(survey.lots), bool), list[str]()
    finders: dict[str, Callable[[], Mask]] = {
        "duplicates": lambda: _duplicates(survey, parts),
        "copies": lambda: _copies(survey, parts),
        "ratio": lambda: _lopsided(survey, kept),
        "language": lambda: _in_other_languages(survey, parts, kept, remarks),
        "overlap": lambda: survey.sharing_a_sentence(held_out),
    }
    counts, shown = {}, dict[int, str]()
    for rule in rules_of(asked) if asked else _CHEAP:
        found = np.flatnonzero(finders[rule]() & kept)
        kept[found], counts[rule] = False, len(found)
        shown |= dict.fromkeys(_spread(found, _VICTIMS).tolist(), rule)
    if not asked:
        return np.ones_like(kept), Cleaning(False, len(kept), counts, {}, [])
    if "overlap" in counts and not held_out:
        remarks.append("Cleaning, overlap: there is no validation or test file to compare with.")
    victims: dict[str, list[list[str]]] = {}
    for index, pair in survey.pairs_at(shown).items():
        victims.setdefault(shown[index], []).append(list(pair))
    return kept, Cleaning(True, len(kept), counts, victims, remarks)


def rules_of(asked: Sequence[str]) -> list[str]:
    return [rule for rule in RULES if rule in asked or "all" in asked]


def _duplicates(survey: Survey, parts: Sequence[Part]) -> Mask:
    """A pair that another corpus has too is no repeat if it is trained on differently there."""
    uses = [(part.direction, part.weight, part.tag) for part in parts]
    found = np.zeros(len(survey.hashes), bool)
    for use in set(uses):
        members = survey.of_corpora([own == use for own in uses])
        found[members] = repeated(survey.hashes[members])
    return found


def _copies(survey: Survey, parts: Sequence[Part]) -> Mask:
    """Within one language, as in correcting spelling, a target may well be its source."""
    directions = (part.direction for part in parts)
    is_translation = [not (a and b and same_variety(a, b)) for a, b in directions]
    return survey.sources.same_as(survey.targets) & survey.of_corpora(is_translation)


def _lopsided(survey: Survey, kept: Mask) -> Mask:
    """The more compact side is first scaled up to the other, by its corpus's median ratio."""
    found = np.zeros_like(kept)
    for start, end in _spans(survey):
        sources, targets = survey.lengths[start:end].T.astype(np.float32)
        if (left := kept[start:end]).any():
            usual = np.median((targets / sources)[left])
            sources, targets = sources * max(usual, 1) + _SLACK, targets / min(usual, 1) + _SLACK
            found[start:end] = np.maximum(sources / targets, targets / sources) > _WIDEST_RATIO
    return found


def _in_other_languages(
    survey: Survey, parts: Sequence[Part], kept: Mask, remarks: list[str]
) -> Mask:
    left = [start + np.flatnonzero(kept[start:end]) for start, end in _spans(survey)]
    samples = [_spread(indices, _SAMPLE) for indices in left]
    sampled = survey.pairs_at(np.concatenate(samples))
    expected = [
        list(_languages(part, [sampled[index] for index in sample], remarks))
        for part, sample in zip(parts, samples, strict=True)
    ]
    judged = kept & survey.of_corpora([any(languages) for languages in expected])
    owners = np.searchsorted(survey.ends, np.flatnonzero(judged), side="right")
    if len(owners) > 100_000:
        say(f"Identifying the languages of {len(owners):,} pairs.")
    verdicts = (
        any(
            x and is_in_another_language(text, x) for text, x in zip(pair, expected[i], strict=True)
        )
        for pair, i in zip(survey.text.select(judged), owners, strict=True)
    )
    found = np.zeros_like(kept)
    found[judged] = np.fromiter(verdicts, bool)
    return found


def _languages(part: Part, sample: Sequence[Pair], remarks: list[str]) -> Iterator[str | None]:
    """For each side, the language that it is held to, if the identifier can be trusted with it."""
    for side, (name, given) in enumerate(part.direction._asdict().items()):
        texts = [pair[side] for pair in sample]
        language = given or identified(texts)
        if language and can_judge(language, texts):
            yield language
            continue
        if texts:
            cause = f"does not recognise them as {given}" if given else "finds no one language"
            cause += f", but as {other}" if given and (other := identified(texts)) else ""
            remarks.append(
                f"Cleaning, language: the {name}s of {part.name} are not judged, as the "
                f"identifier {cause}."
            )
        yield None


def _spans(survey: Survey) -> Iterator[tuple[int, int]]:
    return zip([0, *survey.ends], survey.ends, strict=False)


def _spread(indices: np.ndarray, most: int) -> np.ndarray:
    """So many of them, from all over."""
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).astype(int)]
