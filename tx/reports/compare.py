"""`tx.compare`: scores every run on the same pairs."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from tx.config import Config
from tx.data.fingerprints import Sources
from tx.errors import UserError
from tx.evaluation.metrics import bleu_signature
from tx.models import count_parameters
from tx.reports.comparison import Comparison
from tx.reports.differences import Measured, tested
from tx.reports.systems import System, find_systems, possible_comparisons
from tx.runtime.messages import say
from tx.storage.workdir import Workdir
from tx.translation.evaluator import Outcome, keyword_settings, run_on
from tx.translation.loading import load_with
from tx.translation.scored_pairs import ScoredPairs, given_pairs, stored_pairs
from tx.translation.training_sources import chose_checkpoint, seen_in_training


def compare(
    workdirs: Sequence[str | os.PathLike[str]],
    test: str | os.PathLike[str] | None = None,
    *,
    split: str | None = None,
    all_points: bool = False,
    devices: int | None = None,
    **settings: Any,
) -> Comparison:
    """Scores runs or sweeps on the same pairs, and tests whether each differs from the first.

    Args:
        workdirs: Folders of runs or sweeps. Runs that differ only in `train.seed` count as the
            seeds of one system. A sweep stands for its best point, or alone for all its points.
        test: Pairs to score in place of the runs' own, such as "test.en,test.de".
        split: Which of the runs' own pairs to score: "valid" or "test". By default the test
            pairs, if there are any.
        all_points: Whether every point of a sweep gets a row.
        devices: How many of this machine's devices to use. By default, all.
        **settings: Settings of `decode.*`, such as `beam=5`, or `columns`, `encoding` and
            `bleu_tokenizer`.

    Returns:
        A `tx.Comparison`.

    Example:
        >>> print(tx.compare(["runs/default", "runs/idea"]))
    """
    if split not in (None, "valid", "test") or (split and test):
        raise UserError("Give either `split`, as valid or test, or other pairs with `test`.")
    paths = [workdirs] if isinstance(workdirs, str | os.PathLike) else list(workdirs)
    systems, changes = find_systems(paths, all_points), keyword_settings(settings)
    configs = {run: run.read_config().override(changes) for s in systems for run in s.runs}
    pairs = _same_pairs(configs, test, split)
    sources, results = pairs.sources, []
    for system, differing in zip(systems, _differences(systems, changes), strict=True):
        say(f"Translating {len(pairs.pairs):,} sentences with {system.name}.")
        translators = (load_with(configs[run].decode, run, None, devices) for run in system.runs)
        outcomes = [run_on(pairs.pairs, translator) for translator in translators]
        results.append(_Result(system, differing, outcomes, seen_in_training(system.runs, sources)))
    chose = chose_checkpoint(list(configs), sources)
    passed_over = possible_comparisons(systems) - (len(systems) - 1)

    def on(kept: Bool[np.ndarray, " pairs"]) -> Comparison:
        own, measured = pairs.only(kept), [result.measured(kept) for result in results]
        signature = bleu_signature(own.references, own.tokenizer)
        rows = tested(measured, own, passed_over, chose)
        return Comparison(own.split, len(own.pairs), signature, rows, [], chose)

    everything = np.ones(len(pairs.pairs), bool)
    known = [result.seen for result in results if result.seen is not None]
    seen = np.any([~everything, *known], axis=0)
    return dataclasses.replace(
        on(everything),
        notes=list(_notes(systems, sources, seen, chose)),
        seen_in_training=int(seen.sum()) if known else None,
        unseen=on(~seen) if seen.any() and not seen.all() else None,
    )


class _Result(NamedTuple):
    system: System
    settings: dict[str, Any]
    outcomes: list[Outcome]  # One for each seed.
    seen: Bool[np.ndarray, " pairs"] | None

    def measured(self, kept: Bool[np.ndarray, " pairs"]) -> Measured:
        runs, outcomes = self.system.runs, [outcome.only(kept) for outcome in self.outcomes]
        return Measured(
            self.system.name,
            self.settings,
            parameters=count_parameters(runs[0].read_config()),
            translations=[outcome.translations for outcome in outcomes],
            losses=[outcome.loss for outcome in outcomes],
            seconds=[run.read_seconds() for run in runs],
            is_imported=_is_imported(runs[0]),
            seen_in_training=None if self.seen is None else int(self.seen[kept].sum()),
        )


def _is_imported(run: Workdir) -> bool:
    """Whether these are a published model's own weights, and not some made from them."""
    origin = run.read_origin()
    return "pretrained" in origin and ("saved" not in origin or bool(origin["saved"]["run"]))


def _notes(
    systems: list[System], sources: Sources, seen: Bool[np.ndarray, " pairs"], chose: bool
) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    if seen.any():
        yield (
            f"{seen.sum():,} of the {len(seen):,} sources were seen in training, so "
            + ("the scores say nothing of new text." if seen.all() else "go by the unseen pairs.")
        )
    if chose:
        yield "These validation pairs chose the checkpoints, so the scores lean high."
    if (distinct := len(np.unique(sources.fingerprints))) < len(seen):
        yield f"Sources repeat, so the tests and intervals resample the {distinct:,} distinct ones."
    if len({run.read_vocabulary().checksum for system in systems for run in system.runs}) > 1:
        yield "The vocabularies differ, so the losses, which are per token, do not compare."
    if (possible := possible_comparisons(systems)) > len(systems) - 1:
        which = "both p-values are" if chose else "the seeds' p-value is"
        yield (
            f"A sweep's best point was chosen on validation, so {which} corrected for all "
            f"{possible} comparisons that could have come up."
        )


def _same_pairs(
    configs: dict[Workdir, Config], test: str | os.PathLike[str] | None, split: str | None
) -> ScoredPairs:
    (first, pairs), *others = (
        (
            run,
            given_pairs(config.data, test) if test else stored_pairs(run, config.data, split),
        )
        for run, config in configs.items()
    )
    for run, own in others:
        if sorted(own.pairs) != sorted(pairs.pairs):
            advice = (
                "They read `test` in different ways: check their languages and columns."
                if test
                else "Give `test` some pairs that none of them has trained on."
            )
            raise UserError(
                f"{first.name} and {run.name} have different test sets ({len(pairs.pairs):,} "
                f"{pairs.split} and {len(own.pairs):,} {own.split} pairs), so their scores do not "
                f"compare.\n{advice}"
            )
        if own.tokenizer != pairs.tokenizer:
            raise UserError(
                f"{first.name} is scored with the tokeniser {pairs.tokenizer}, and {run.name} with "
                f"{own.tokenizer}. Give `data.bleu_tokenizer`."
            )
    return pairs


def _differences(systems: list[System], overridden: dict[str, Any]) -> list[dict[str, Any]]:
    settings = [system.settings() | overridden for system in systems]
    # An imported model has no settings for training, so it differs in none but this.
    everyones = {"train.init_from", *(name for name in settings[0] if name.startswith("custom."))}
    values = defaultdict(set)
    for system, own in zip(systems, settings, strict=True):
        for name in system.runs[0].read_settings().keys() | everyones:
            values[name].add(own[name])
    names = [name for name in settings[0] if len(values[name]) > 1]
    if any(len(system.runs) > 1 for system in systems) and "train.seed" in names:
        names.remove("train.seed")
    return [{name: each[name] for name in names} for each in settings]
