"""The metrics that an evaluation is asked for: checked before decoding, and called after it."""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tx.config import Config, known_settings, registered
from tx.config.parts import Choice
from tx.config.registry import names_of
from tx.config.setting import shown
from tx.errors import MissingPlugin, UserError, suggestion
from tx.evaluation.metrics import BUILT_IN, signature
from tx.evaluation.tokenizers import check_tokenizer
from tx.translation.scored_pairs import ScoredPairs

Metrics = Mapping[str, Choice]  # By name, each with its settings.

USUAL = "bleu", "chrf"  # Every evaluation has these.
_OTHER_FIELDS = (
    *("loss", "sentences", "signature", "signatures", "split", "sets", "source", "target"),
    *("chose_checkpoint", "seen_in_training"),
)


def metric_names(names: str | Iterable[str]) -> list[str]:
    """A string may name several, as in "a,b"."""
    texts = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    for wrong in (text for text in texts if not isinstance(text, str)):
        raise UserError(
            f"`metrics` takes names, not {wrong!r}. Give a function its name with tx.register."
        )
    return list(dict.fromkeys(n for text in texts for n in text.lower().replace(",", " ").split()))


def chosen_metrics(names: str | Iterable[str], config: Config) -> Metrics:
    """The usual metrics and then the named ones."""
    asked = metric_names(names)
    for name in asked:
        if name in _OTHER_FIELDS or name.endswith("_unseen"):
            raise UserError(
                f"A metric cannot be called {name}, as an evaluation keeps that name for a field "
                "of its own. Leave it out of `metrics`, or register yours under another name."
            )
        if name not in (known := names_of("metric")):
            hint = suggestion(name, known) or f" There are {', '.join(known)}."
            raise MissingPlugin(f"There is no metric {name}.{hint}", f"the metric {name}")
    return {name: registered("metric", name, config) for name in (*USUAL, *asked)}


def check_metric_or_loss(name: str, argument: str) -> None:
    if name not in (known := [*names_of("metric"), "loss"]):
        mistake = f"`{argument}` must be one of {', '.join(known)}, not {name!r}."
        raise MissingPlugin(mistake, f"the metric {name}")


def validation_metrics(config: Config) -> Metrics:
    """What training measures besides the loss: BLEU, and whatever chooses the checkpoint."""
    check_metric_or_loss(name := config.train.metric, "train.metric")
    metrics = chosen_metrics(() if name == "loss" else name, config)
    return {each: metrics[each] for each in metrics if each in ("bleu", name)}


def check_scoring(config: Config) -> None:
    """Before training, as the first validation may be hours away."""
    validation_metrics(config)
    check_tokenizer(config.data.bleu_tokenizer)


def signature_of(name: str, metric: Choice, sets: Sequence[ScoredPairs]) -> str:
    """How a metric is computed: by sacreBLEU's record, or for a plug-in's by its settings."""

    def on(pairs: ScoredPairs) -> str:
        if name in BUILT_IN:
            return signature(name, pairs.references, pairs.tokenizer)
        count = len(pairs.references) if "further_references" in metric.keywords else 1
        tokenizer = [f"tok:{pairs.tokenizer}"] * ("tokenizer" in metric.keywords)
        settings = (f"{key.partition('.')[2]}:{shown(value)}" for key, value in metric.settings)
        return "|".join([f"nrefs:{count}", *tokenizer, *settings, f"plugin:{name}"])

    return joint_signature(map(on, sets))


def joint_signature(by_set: Iterable[str]) -> str:
    return " and ".join(dict.fromkeys(by_set))


def metric_settings(keywords: Mapping[str, Any]) -> dict[str, str]:
    """The keywords that are `custom.*` settings, each with its dotted name.

    A bare name does too, unless tx has a keyword of that name itself.
    """
    known = known_settings()
    dotted = {key: key if key.startswith("custom.") else f"custom.{key}" for key in keywords}
    return {
        key: name
        for key, name in dotted.items()
        if key == name or (name in known and not known.keys() & {f"decode.{key}", f"data.{key}"})
    }


def check_settings_apply(settings: Iterable[str], metrics: Metrics) -> None:
    """Each of these `custom.*` settings must belong to one of the metrics."""
    for name in settings:
        kind, part = known_settings()[name].owner or ("", "")
        if kind != "metric":
            raise UserError(f"`{name}` belongs to the {kind} {part}, and is fixed by the run.")
        if part not in metrics:
            raise UserError(f"`{name}` belongs to the metric {part}. Name that in `metrics`.")


def measure(name: str, metric: Choice, pairs: ScoredPairs, translations: Sequence[str]) -> float:
    """Calls one metric, on lists of its own, which it may change."""
    references, *further = map(list, pairs.references)
    result = metric(
        [source for source, _ in pairs.pairs],
        list(translations),
        references,
        tokenizer=pairs.tokenizer,
        further_references=further,
    )
    # Arrays of any library have `item`, which gives a Python number.
    value = result.item() if getattr(result, "shape", None) == () else result
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise UserError(
            f"The metric {name} gave {result!r:.80}. It must return one finite number for the "
            "whole test set, such as the mean of its sentences' scores."
        )
    return float(value)
