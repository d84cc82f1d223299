"""`tx.compare`: scores every run on the same pairs."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tx.config import Config
from tx.errors import UserError
from tx.evaluation.metrics import bleu
from tx.evaluator import keyword_settings, run_on
from tx.loading import load_with
from tx.messages import say
from tx.models import count_parameters
from tx.reports.comparison import Comparison
from tx.reports.differences import Measured, tested
from tx.reports.systems import System, find_systems, possible_comparisons
from tx.scored_pairs import ScoredPairs, given_pairs, stored_pairs
from tx.workdir import Workdir


def compare(
    workdirs: Sequence[str | os.PathLike[str]],
    test: str | os.PathLike[str] | None = None,
    *,
    split: str | None = None,
    all_points: bool = False,
    devices: int | None = None,
    **settings: Any,
) -> Comparison:
    """Runs or sweeps side by side, each tested against the first.

    They are scored on the SPEC `test`, else on their `split`: "test" if they have one, or "valid".
    Other keywords override settings, as in `tx.evaluate`.
    """
    if split not in (None, "valid", "test") or (split and test):
        raise UserError("Give --split=valid, --split=test or --data.test=SPEC, and only one.")
    paths = [workdirs] if isinstance(workdirs, str | os.PathLike) else list(workdirs)
    systems, changes = find_systems(paths, all_points), keyword_settings(settings)
    configs = {run: run.read_config().override(changes) for s in systems for run in s.runs}
    pairs = _same_pairs(configs, test, split)
    measured = []
    for system, differing in zip(systems, _differences(systems, changes), strict=True):
        say(f"Translating {len(pairs.pairs):,} sentences with {system.name}.")
        outcomes = [
            run_on(pairs, load_with(configs[run].decode, run, None, devices)) for run in system.runs
        ]
        translations, losses = map(list, zip(*outcomes, strict=True))
        seconds = [run.read_seconds() for run in system.runs]
        parameters = count_parameters(configs[system.runs[0]])
        figures = parameters, translations, losses, seconds
        is_imported = "pretrained" in system.runs[0].read_origin()
        measured.append(Measured(system.name, differing, *figures, is_imported))
    notes = []
    if len({run.read_vocabulary().checksum for run in configs}) > 1:
        notes.append("The vocabularies differ, so the losses, which are per token, do not compare.")
    possible = possible_comparisons(systems)
    if unseen := possible - (len(systems) - 1):
        which = "both p-values are" if pairs.split == "valid" else "the seeds' p-value is"
        notes.append(
            f"A sweep's best point was chosen on validation, so {which} corrected for all "
            f"{possible} comparisons that could have come up."
        )
    signature = bleu(measured[0].translations[0], pairs.references, pairs.tokenizer)[1]
    rows = tested(measured, pairs, unseen)
    return Comparison(pairs.split, len(pairs.pairs), signature, rows, notes)


def _same_pairs(
    configs: dict[Workdir, Config], test: str | os.PathLike[str] | None, split: str | None
) -> ScoredPairs:
    (first, pairs), *others = (
        (
            run,
            given_pairs(run, config.data, test) if test else stored_pairs(run, config.data, split),
        )
        for run, config in configs.items()
    )
    for run, own in others:
        if sorted(own.pairs) != sorted(pairs.pairs):
            advice = (
                "They read --data.test in different ways: check their languages and columns."
                if test
                else "Give --data.test=SPEC with pairs that none of them has trained on."
            )
            raise UserError(
                f"{first.name} and {run.name} have different test sets ({len(pairs.pairs):,} "
                f"{pairs.split} and {len(own.pairs):,} {own.split} pairs), so their scores do not "
                f"compare.\n{advice}"
            )
        if own.tokenizer != pairs.tokenizer:
            raise UserError(
                f"{first.name} is scored with the tokeniser {pairs.tokenizer}, and {run.name} with "
                f"{own.tokenizer}. Give --data.bleu_tokenizer."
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
