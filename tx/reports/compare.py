"""`tx.compare`: scores every system on the same pairs."""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tx.config import Config
from tx.config.directions import Direction
from tx.data.survey import Mask
from tx.errors import UserError
from tx.models import count_parameters
from tx.reports.comparison import UNLIKE_LOSSES, Comparison
from tx.reports.differences import Measured, tested
from tx.reports.systems import Operands, System, find_systems, possible_comparisons
from tx.runtime.messages import say
from tx.storage.workdir import Workdir
from tx.translation import line_files
from tx.translation.chosen_metrics import metric_names, signature_of
from tx.translation.evaluator import keyword_settings, scoring_config, warn_of_scoring
from tx.translation.loading import load_with
from tx.translation.outcomes import Outcome, run_on_sets
from tx.translation.scored_pairs import (
    Names,
    ScoredPairs,
    as_names,
    check_split,
    given_sets,
    sources_of,
    stored_sets,
)
from tx.translation.training_sources import chose_checkpoint, seen_in_training

Kept = Mapping[int, Mask]  # Of some of the sets, by their index.


def compare(
    workdirs: Operands,
    test: Names = None,
    *,
    split: str | None = None,
    references: Names = (),
    metrics: Sequence[str] = (),
    source: str | None = None,
    target: str | None = None,
    all_points: bool = False,
    devices: int | None = None,
    **settings: Any,
) -> Comparison:
    """Scores systems on the same pairs, and tests whether each differs from the first.

    Args:
        workdirs: Folders of runs or sweeps, or files of translations. Runs that differ only in
            `train.seed` count as the seeds of one system. A sweep stands for its best point, or
            alone for all its points. "NAME=PATH" names a system, and so does a mapping.
        test: Pairs to score in place of the runs' own, such as "test.en,test.de", or a list of
            several sets.
        split: Which of the runs' own pairs to score: "valid" or "test". By default the test
            pairs, if there are any.
        references: Files of further translations, as in `tx.evaluate`.
        metrics: The metrics to show and to test, as in `tx.evaluate`. The first gives the
            verdict, and by default that is BLEU.
        source: With `target`, the direction to score, for models that have several.
        target: See `source`.
        all_points: Whether every point of a sweep gets a row.
        devices: How many of this machine's devices to use. By default, all.
        **settings: As in `tx.evaluate`.

    Returns:
        A `tx.Comparison`.

    Example:
        >>> print(tx.compare(["runs/default", "runs/idea"]))
        >>> print(tx.compare({"Theirs": "theirs.de", "Ours": "runs/idea"}).format("latex"))
    """
    test, asked, leading = as_names(test), Direction(source, target), metric_names(metrics)
    check_split(split, test)
    systems = find_systems(workdirs, all_points)
    runs = [run for system in systems for run in system.runs]
    config, chosen = scoring_config(runs[0].read_config() if runs else Config(), settings, leading)
    changes = keyword_settings(settings)
    configs = {run: run.read_config().override(changes) for run in runs}
    further, own_sets = as_names(references), {}
    if runs:
        own_sets = _same_sets(configs, test, split, asked)
        sets = line_files.with_references(own_sets[runs[0]], further, config.data.encoding)
    elif test or further:
        sets = line_files.sets_without_a_run(config.data, test, further, asked)
    else:
        raise UserError("Files of translations bring no pairs. Give `test` or `references`.")
    warn_of_scoring(sets, chosen)
    from_files = [
        [
            list(map(Outcome.of_lines, line_files.read_hypotheses(seed, sets)))
            for seed in system.files
        ]
        for system in systems
    ]
    sources, results = [pairs.sources for pairs in sets], []
    for system, differing, outcomes in zip(
        systems, _differences(systems, changes), from_files, strict=True
    ):
        if system.runs:
            say(f"Translating {sum(len(s.pairs) for s in sets):,} sentences with {system.name}.")
        for run in system.runs:
            translator = load_with(configs[run].decode, run, None, devices)
            outcomes.append(run_on_sets(own_sets[run], translator))
        seen = [seen_in_training(system.runs, each) for each in sources]
        results.append(_Result(system, differing, outcomes, seen))
    chose = [chose_checkpoint(runs, each) for each in sources]
    passed_over = possible_comparisons(systems) - (len(systems) - 1)

    def on(kept: Kept) -> Comparison:
        own, has_chosen = [sets[i].only(kept[i]) for i in kept], any(chose[i] for i in kept)
        measured = [result.measured(kept) for result in results]
        signatures = {name: signature_of(name, each, own) for name, each in chosen.items()}
        return Comparison(
            split=own[0].split,
            sentences=sum(len(pairs.pairs) for pairs in own),
            signature=signatures["bleu"],
            systems=tested(measured, own, chosen, (*leading, "bleu")[0], passed_over, has_chosen),
            notes=[],
            chose_checkpoint=has_chosen,
            name=own[0].name if len(own) == 1 else "mean",
            metrics=leading,
            signatures=signatures,
            sets={sets[i].name: on({i: kept[i]}) for i in kept} if len(kept) > 1 else {},
        )

    everything = {i: np.ones(len(pairs.pairs), bool) for i, pairs in enumerate(sets)}
    known = [result.seen for result in results if result.seen[0] is not None]
    seen_by_any = [np.any([~everything[i], *(own[i] for own in known)], axis=0) for i in everything]
    unseen = {i: ~own for i, own in enumerate(seen_by_any) if not own.all()}
    any_seen = np.concatenate(seen_by_any)
    return dataclasses.replace(
        on(everything),
        notes=list(_notes(systems, sets, any_seen, any(chose))),
        seen_in_training=int(any_seen.sum()) if known else None,
        unseen=on(unseen) if unseen and any_seen.any() else None,
    )


class _Result(NamedTuple):
    system: System
    settings: dict[str, Any]
    outcomes: list[list[Outcome]]  # For each seed, of each set.
    seen: list[Any]  # For each set a `Mask`, or None if the system cannot tell.

    def measured(self, kept: Kept) -> Measured:
        runs = self.system.runs
        seeds = [[seed[i].only(kept[i]) for i in kept] for seed in self.outcomes]
        seen = None if self.seen[0] is None else sum(self.seen[i][kept[i]].sum() for i in kept)
        return Measured(
            self.system.name,
            self.settings,
            parameters=count_parameters(runs[0].read_config()) if runs else None,
            translations=[[line for own in seed for line in own.translations] for seed in seeds],
            losses=[statistics.fmean(own.loss or 0 for own in seed) for seed in seeds if runs],
            seconds=[run.read_seconds() for run in runs],
            kind="file" if not runs else "imported" if _is_imported(runs[0]) else "run",
            seen_in_training=None if seen is None else int(seen),
        )


def _is_imported(run: Workdir) -> bool:
    """Whether these are a published model's own weights, and not some made from them."""
    origin = run.read_origin()
    return "pretrained" in origin and ("saved" not in origin or bool(origin["saved"]["run"]))


def _notes(
    systems: list[System], sets: Sequence[ScoredPairs], seen: Mask, chose: bool
) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    if seen.any():
        yield (
            f"{seen.sum():,} of the {len(seen):,} sources were seen in training, so "
            + ("the scores say nothing of new text." if seen.all() else "go by the unseen pairs.")
        )
    if chose:
        yield "These validation pairs chose the checkpoints, so the scores lean high."
    sources = sources_of(sets)
    if (distinct := len(np.unique(sources.fingerprints))) < len(seen):
        yield f"Sources repeat, so the tests and intervals resample the {distinct:,} distinct ones."
    if (possible := possible_comparisons(systems)) > len(systems) - 1:
        which = "both p-values are" if chose else "the seeds' p-value is"
        yield (
            f"A sweep's best point was chosen on validation, so {which} corrected for all "
            f"{possible} comparisons that could have come up."
        )
    if len({run.read_vocabulary().checksum for system in systems for run in system.runs}) > 1:
        yield UNLIKE_LOSSES


def _same_sets(
    configs: dict[Workdir, Config], test: list[str], split: str | None, asked: Direction
) -> dict[Workdir, list[ScoredPairs]]:
    """For each run the first one's sets, in the directions by which it knows them itself."""
    found = {
        run: given_sets(config.data, run.read_directions(), test, asked, run.read_vocabulary())
        if test
        else stored_sets(run, config.data, split, asked)
        for run, config in configs.items()
    }
    first, sets = next(iter(found.items()))
    for run, own in found.items():
        by_pairs = {tuple(sorted(each.pairs)): each for each in own}
        twins = [by_pairs.get(tuple(sorted(each.pairs))) for each in sets]
        if None in twins or len(own) != len(sets):
            raise _unlike_sets({first.name: sets, run.name: own}, bool(test))
        found[run] = []
        for pairs, twin in zip(sets, filter(None, twins), strict=True):
            if twin.tokenizer != pairs.tokenizer:
                raise UserError(
                    f"{first.name} is scored with the tokeniser {pairs.tokenizer}, and "
                    f"{run.name} with {twin.tokenizer}. Give `data.bleu_tokenizer`."
                )
            found[run].append(pairs._replace(direction=twin.direction))
    return found


def _unlike_sets(by_run: Mapping[str, list[ScoredPairs]], are_given: bool) -> UserError:
    sizes = (
        f"{' + '.join(f'{len(each.pairs):,}' for each in sets)} {sets[0].split}"
        for sets in by_run.values()
    )
    advice = (
        "They read `test` in different ways: check their languages and columns."
        if are_given
        else "Give `test` some pairs that none of them has trained on."
    )
    if not are_given and max(map(len, by_run.values())) > 1:
        advice += " Or take the sets of one direction, with `data.target`."
    return UserError(
        f"{' and '.join(by_run)} have different test sets ({' and '.join(sizes)} pairs), so their "
        f"scores do not compare.\n{advice}"
    )


def _differences(systems: list[System], overridden: dict[str, Any]) -> list[dict[str, Any]]:
    settings = [system.settings() | overridden for system in systems]
    # An imported model has no settings for training, so it differs in none but this.
    everyones = {"train.init_from", *(name for name in settings[0] if name.startswith("custom."))}
    values = defaultdict(set)
    for system, own in zip(systems, settings, strict=True):
        for name in system.runs[0].read_settings().keys() | everyones if system.runs else ():
            values[name].add(own[name])
    names = [name for name in settings[0] if len(values[name]) > 1]
    if any(len(system.runs) > 1 for system in systems) and "train.seed" in names:
        names.remove("train.seed")
    return [{name: each[name] for name in names} for each in settings]
