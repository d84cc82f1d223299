"""Finds mistakes in a sweep before any trial, where they would cost hours or fail every trial."""

from tx.config import SETTINGS, Config, known_settings
from tx.config.registry import names_of, part_named
from tx.data.prepared import read_corpus
from tx.errors import UserError
from tx.runtime.messages import warn
from tx.sweeps.plan import MOST_TRIALS, Plan
from tx.sweeps.results import FIGURES
from tx.training.fine_tuning import source_of
from tx.training.recipe import left_to_size
from tx.translation.chosen_metrics import check_metric_or_loss, check_scoring, chosen_metrics

MOST_AT_ONCE = 256  # Workers, devices, or trials in a step.
_CORPUS_SIZE = "data.train", "data.max_pairs", "data.clean", "data.both_directions"


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        most = MOST_TRIALS if name in ("seeds", "trials") else MOST_AT_ONCE
        if count is not None and not (isinstance(count, int) and 1 <= count <= most):
            raise UserError(f"`{name}` must be a whole number from 1 to {most:,}, not {count!r}.")


def check_objective(name: str, config: Config) -> None:
    check_metric_or_loss(name, "objective")
    if name in names_of("metric"):
        chosen_metrics(name, config)  # It refuses a name that means something else, such as loss.


def check_validation(plan: Plan) -> None:
    """With each value that is listed."""
    names = plan.lists.keys() & {"train.metric", "data.bleu_tokenizer"}
    for changes in [{name: value} for name in names for value in plan.lists[name]] or [{}]:
        check_scoring(plan.config.override(changes))


def check_workers_see_plugins(plan: Plan) -> None:
    for name in (name for name, file in plan.plugins if not file):
        raise UserError(
            f"Workers cannot see {name}, which was registered in this process. Put it in a file "
            "for tx.load_plugin, or leave workers unset."
        )


def check_sources(plan: Plan) -> None:
    for source in plan.lists.get("train.init_from", [plan.config.train.init_from]):
        source_of(plan.config.override({"train.init_from": source}))


def corpus_contents(plan: Plan) -> dict[str, str]:
    """Reads each corpus now, so that a mistake there stops the sweep and fails no trial."""
    varied = {
        name: x
        for name, x in plan.lists.items()
        if known_settings()[name].locates_corpus or name in ("data.source", "data.target")
    }
    if not varied:
        return read_corpus(plan.config.data, plan.corpus_format).contents
    if len(varied) == 1:  # Of several, only some combinations may make sense.
        for name, values in varied.items():
            for value in values:
                try:
                    read_corpus(
                        plan.request.override({name: value}).config.data, plan.corpus_format
                    )
                except UserError as error:
                    advice = f'For values with commas, give {name} a list, as in ["a,b", "c,d"].'
                    raise UserError(f"{error}\n{advice}") from None
    return {}


def warn_of_unlike_scores(plan: Plan) -> None:
    has_own_valid = plan.config.data.valid and "data.valid" in plan.request.given
    unlike = [name for name, setting in SETTINGS.items() if setting.changes_scale]
    unlike += ["data.train", "data.clean", "data.both_directions"] * (not has_own_valid)
    if plan.objective == "loss":  # It is per token, so it depends on the vocabulary.
        unlike += "data.vocab_size", "data.max_pairs", "data.train", "train.init_from"
        unlike += "data.clean", "data.both_directions", "data.temperature"
        unlike += "data.grow", "data.shrink"
    if plan.objective not in FIGURES:
        unlike += part_named("metric", plan.objective).custom
    for name in plan.space:
        if name in unlike:
            warn(f"{name} changes what validation measures, so the ranking may mislead.")
        if name in _CORPUS_SIZE and left_to_size(plan.config):
            warn(
                f"The default recipe follows the number of pairs, so it may change with {name}. "
                "To hold it fixed, give `preset`=tiny."
            )
        if name in ("decode.max_length", "decode.extra_length", "decode.split"):
            warn(
                f"Points that differ only in {name} share a model, whose checkpoint is chosen "
                "under the first value. Put the most generous one first."
            )
