"""The kinds of part that can be registered, and what tx hands to each."""

from typing import NamedTuple

from tx.config.sections import SETTINGS


class Kind(NamedTuple):
    """How tx chooses and calls the parts of one kind.

    Attributes:
        setting: The setting that names the chosen part. A metric is named when it is used.
        arguments: What tx passes first, by position.
        keywords: What tx also passes to a part that has a parameter of that name with no default.
            Such a parameter may also be named after a setting in the section of `setting`.
    """

    setting: str | None
    arguments: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()

    @property
    def built_in(self) -> tuple[str, ...]:
        """The names of tx's own parts, which are known before their modules are imported."""
        return SETTINGS[self.setting].choices if self.setting else ("bleu", "chrf", "chrf++", "ter")


KINDS = {
    "arch": Kind("model.arch", keywords=("blueprint",)),
    "layer": Kind("model.layer", keywords=("blueprint", "is_decoder")),
    "attention": Kind("model.attention", keywords=("blueprint",)),
    "feed_forward": Kind("model.feed_forward", keywords=("blueprint",)),
    "norm": Kind("model.norm", keywords=("blueprint",)),
    "positions": Kind("model.positions", keywords=("blueprint", "causal")),
    "optimizer": Kind(
        "optimizer.name", ("learning_rate",), ("weight_decay", "dtype", "map_matrices")
    ),
    "schedule": Kind("optimizer.schedule", ("step", "total_steps", "warmup_steps")),
    "objective": Kind(
        "train.objective",
        ("model", "params", "batch", "seeds"),
        ("token_loss", "vocabulary", "progress"),
    ),
    "loss": Kind("train.loss", ("logits", "labels", "smoothing")),
    "metric": Kind(
        None, ("sources", "translations", "references"), ("tokenizer", "further_references")
    ),
    "callback": Kind("train.callbacks", ("event",)),
}
