"""`tx.evaluate`: scores a model, or another system's translations, on held-out pairs."""

import contextlib
import statistics
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from tx.config import Config
from tx.config.directions import Direction
from tx.data.corpus import files_of
from tx.errors import UserError
from tx.evaluation.tokenizers import check_tokenizer
from tx.runtime.messages import warn
from tx.storage.workdir import Workdir
from tx.translation import line_files
from tx.translation.chosen_metrics import (
    Metrics,
    check_settings_apply,
    chosen_metrics,
    joint_signature,
    metric_settings,
    signature_of,
)
from tx.translation.loading import Workdirs, load_with, members, shared_directions
from tx.translation.outcomes import Outcome, mean_scores, run_on_sets, scores
from tx.translation.scored_pairs import (
    Names,
    ScoredPairs,
    as_names,
    check_split,
    given_sets,
    stored_sets,
    warn_of_stored_layout,
)
from tx.translation.training_sources import chose_checkpoint, seen_in_training

DATA_SETTINGS = ("columns", "encoding", "bleu_tokenizer")  # Those that bear on an evaluation.

Evaluation = dict[str, Any]  # `evaluate` lists its fields.
Seen = Bool[np.ndarray, " pairs"] | None


def evaluate(
    workdir: Workdirs | None = None,
    test: Names = None,
    *,
    split: str | None = None,
    references: Names = (),
    metrics: Sequence[str] = (),
    hypotheses: Names = (),
    output: Names = (),
    source: str | None = None,
    target: str | None = None,
    checkpoint: str | int | None = None,
    devices: int | None = None,
    **settings: Any,
) -> Evaluation:
    """Translates held-out pairs, and scores the translations.

    Args:
        workdir: The folder of a run. A list of them is scored as an ensemble, on the first's pairs.
        test: The pairs to score, such as "test.en,test.de", or a list of several sets. By default
            the run's test pairs, or its validation pairs if it has none.
        split: Which of the run's own pairs to score: "valid" or "test".
        references: Files of further translations, each with one line for every pair.
        metrics: Further metrics: "chrf++", "ter", or any that `tx.register` has added.
        hypotheses: A file of translations to score in place of a model's, or one for each set.
            It needs no `workdir`, given `test` or `references`.
        output: A file for the translations, or one for each set.
        source: With `target`, the direction to score, for a model that has several.
        target: See `source`.
        checkpoint: Which weights, as in `tx.load`.
        devices: How many of this machine's devices to use. By default, all.
        **settings: Settings of `decode.*`, such as `beam=5`; `columns`, `encoding` and
            `bleu_tokenizer`; and the metrics' own, by their bare names or as "custom.NAME".

    Returns:
        A dictionary with:
            bleu, chrf, and each of `metrics`: The scores. Of several sets, their means.
            loss: The cross-entropy in nats a target token, without smoothing.
            sentences, split: How many pairs were scored, and whether "test" or "valid" ones.
            signature: sacreBLEU's record of how BLEU was computed.
            signatures: That of each metric, by name. Only if `metrics` is given.
            chose_checkpoint: Whether these are the pairs by which the weights were chosen.
            seen_in_training: How many of the sources the model was trained on; None if that is
                not known. If there are any, `bleu_unseen`, `loss_unseen` and so on score the rest.
            sets: Only of several sets: by its name, each one's own fields and languages.

    Example:
        >>> tx.evaluate("runs/de", "test.en,test.de", beam=5)["bleu"]
        >>> tx.evaluate(test="test.en,test.de", hypotheses="theirs.de", metrics=["ter"])["ter"]
    """
    test, references, hypotheses, output = map(as_names, (test, references, hypotheses, output))
    check_split(split, test)
    hypotheses = line_files.separate_files(hypotheses)
    if workdir is None and not (hypotheses and (test or references)):
        raise UserError("Give a `workdir`, or `hypotheses` with `test` or `references`.")
    runs = [] if workdir is None else members(workdir)
    config, chosen = scoring_config(runs[0].read_config() if runs else Config(), settings, metrics)
    sets = _sets_to_score(
        runs, config, test, split, references, Direction(source, target), settings
    )
    warn_of_scoring(sets, chosen)
    _warn_if_tokenised(sets)
    read = [Path(name).expanduser() for name in (*references, *hypotheses)]
    if hypotheses:
        lines = line_files.read_hypotheses(hypotheses, sets)
        outcomes, runs = list(map(Outcome.of_lines, lines)), []
    line_files.check_outputs(output, sets, [*read, *_files_behind(test, config)])
    seen = [seen_in_training(runs, pairs.sources) for pairs in sets]
    if runs:
        translator = load_with(config.decode, runs[0], checkpoint, devices, runs[1:])
        outcomes = run_on_sets(sets, translator)
    line_files.write_hypotheses(output, sets, [outcome.translations for outcome in outcomes])
    chose = [chose_checkpoint(runs, pairs.sources, checkpoint) for pairs in sets]
    _warn_of_leaks(any(chose), seen)
    results = [
        _evaluation(*each, chosen, bool(metrics))
        for each in zip(sets, outcomes, chose, seen, strict=True)
    ]
    return results[0] if len(sets) == 1 else _of_several(sets, results, [*chosen, "loss"])


def scoring_config(
    stored: Config, settings: dict[str, Any], metrics: Sequence[str]
) -> tuple[Config, Metrics]:
    """The settings with a caller's keywords laid over them, and the metrics that follow."""
    custom = metric_settings(settings)
    config = stored.override(keyword_settings(settings) | {custom[k]: settings[k] for k in custom})
    check_settings_apply(custom.values(), chosen := chosen_metrics(metrics, config))
    return config, chosen


def keyword_settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """Keywords such as `beam` and `encoding`, under their dotted names, without the metrics'."""
    custom = metric_settings(keywords)
    return {
        f"{'data' if key in DATA_SETTINGS else 'decode'}.{key}": value
        for key, value in keywords.items()
        if key not in custom
    }


def warn_of_scoring(sets: Sequence[ScoredPairs], metrics: Metrics) -> None:
    """Before anything is translated. A tokeniser that is not at hand is refused."""
    for tokenizer in dict.fromkeys(pairs.tokenizer for pairs in sets):
        check_tokenizer(tokenizer)
        if "ter" in metrics and tokenizer in ("zh", "char"):
            warn("TER edits words between spaces, so it says little of text that has no spaces.")
    for name, metric in metrics.items():
        if len(sets[0].references) > 1 and "further_references" not in metric.keywords:
            warn(f"The metric {name} takes no further_references, so it does not see `references`.")


def _warn_if_tokenised(sets: Sequence[ScoredPairs]) -> None:
    for pairs in sets:
        ends = [target.endswith(" .") for _, target in pairs.pairs]
        if pairs.tokenizer != "none" and sum(ends) > len(ends) / 2:
            warn(
                "The references look tokenised. Scores published on such text use "
                "`data.bleu_tokenizer`=none."
            )
            break


def _sets_to_score(
    runs: list[Workdir],
    config: Config,
    test: list[str],
    split: str | None,
    references: list[str],
    asked: Direction,
    given: Container[str],  # The caller's keywords.
) -> list[ScoredPairs]:
    data = config.data
    if not runs:
        return line_files.sets_without_a_run(data, test, references, asked)
    if test:
        sets = given_sets(data, shared_directions(runs), test, asked, runs[0].read_vocabulary())
    else:
        sets = stored_sets(runs[0], data, split, asked)
        _check_held_out_by_all(runs[0], runs[1:], sets[0].split)
    if test or references:
        warn_of_stored_layout(data, given)
    return line_files.with_references(sets, references, data.encoding)


def _files_behind(test: list[str], config: Config) -> Iterable[Path]:
    """Those of the SPECs, and any of the run's own that are still there."""
    data = config.data
    for spec in *test, *data.train, *as_names(data.valid), *as_names(data.test):
        with contextlib.suppress(UserError):
            yield from files_of(spec)


def _check_held_out_by_all(first: Workdir, others: list[Workdir], split: str) -> None:
    for other in others:
        origin = other.read_origin()
        is_same = origin["corpus"][split] == first.read_origin()["corpus"][split]
        if not is_same and "pretrained" not in origin:
            raise UserError(
                f"{other.name} holds out other pairs than {first.name}, and may have trained on "
                "these. Give `test` some pairs that none of them has trained on."
            )


def _warn_of_leaks(chose: bool, seen: Sequence[Seen]) -> None:
    if chose:
        warn(
            "These validation pairs chose the checkpoint, so the scores lean high. For a figure "
            "to quote, give other pairs with `test`."
        )
    if (known := np.concatenate([[], *(each for each in seen if each is not None)])).any():
        count, total = int(known.sum()), len(known)
        advice = (
            "bleu_unseen leaves them out" if count < total else "the scores say nothing of new text"
        )
        warn(f"The model was trained on {count:,} of the {total:,} sources; {advice}.")


def _evaluation(
    pairs: ScoredPairs, outcome: Outcome, chose: bool, seen: Seen, metrics: Metrics, signs_all: bool
) -> Evaluation:
    signatures = {name: signature_of(name, each, [pairs]) for name, each in metrics.items()}
    result = scores(pairs, outcome, metrics) | {
        "sentences": len(pairs.pairs),
        "signature": signatures["bleu"],
        **({"signatures": signatures} if signs_all else {}),
        "split": pairs.split,
        "chose_checkpoint": chose,
        "seen_in_training": None if seen is None else int(seen.sum()),
    }
    if seen is not None and seen.any():
        rest = {} if seen.all() else scores(pairs.only(~seen), outcome.only(~seen), metrics)
        result |= {f"{name}_unseen": rest.get(name) for name in (*metrics, "loss")}
    return result


def _of_several(
    sets: list[ScoredPairs], results: list[Evaluation], figures: list[str]
) -> Evaluation:
    def each(field: str) -> list[Any]:
        return [result[field] for result in results]

    whole = results[0] | mean_scores({name: own[name] for name in figures} for own in results)
    whole = {field: value for field, value in whole.items() if not field.endswith("_unseen")}
    whole |= {
        "sentences": sum(each("sentences")),
        "signature": joint_signature(each("signature")),
        "chose_checkpoint": any(each("chose_checkpoint")),
        "seen_in_training": None
        if None in each("seen_in_training")
        else sum(each("seen_in_training")),
    }
    if "signatures" in whole:
        whole["signatures"] = whole["signatures"] | {"bleu": whole["signature"]}
    for name in figures if whole["seen_in_training"] else ():
        values: list[Any] = [own.get(f"{name}_unseen", own[name]) for own in results]
        whole[f"{name}_unseen"] = None if None in values else statistics.fmean(values)
    by_name = {
        pairs.name: pairs.direction._asdict() | result
        for pairs, result in zip(sets, results, strict=True)
    }
    return whole | {"sets": by_name}
