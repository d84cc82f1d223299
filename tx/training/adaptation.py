"""What a new run adapts to its corpus or to its parent model, and what it says of that."""

from typing import Any

from tx.config import Config, Request, flatten
from tx.config.language_codes import in_english
from tx.config.sizes import Size, span
from tx.data.spm_edits import pieces_of
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.models import parameter_counts
from tx.runtime.messages import quote, say
from tx.storage.workdir import Workdir
from tx.training.recipe import Parent, fitted_fine_tuning, left_to_size

_SHOWN = 40  # Of the characters that a vocabulary gains.
_BASICS = (
    *("data.vocab_size", "model.dropout", "optimizer.warmup_steps"),
    *("train.steps", "train.epochs", "train.batch_tokens"),
)


def sized_config(request: Request, size: Size, fitted: dict[str, Any]) -> Config:
    try:
        return request.override(fitted).config
    except UserError as error:
        raise UserError(f"With the recipe for {span(size)}: {error}") from None


def report_recipe(asked: Config, size: Size, settled: Config) -> None:
    """The values that the corpus chose, as they would be given."""
    values, left = flatten(settled), left_to_size(asked)
    shown = (name for name in values if name in left and (name in _BASICS or name in size.settings))
    if chosen := [f"`{name}`={values[name]:g}" for name in shown if values[name] is not None]:
        say(f"The recipe for {span(size)}: {', '.join(chosen)}.")


def fitted_to(source: Workdir, asked: Config, vocabulary: Vocabulary) -> dict[str, Any]:
    new = vocabulary.pieces_beyond(parent := source.read_vocabulary())
    learnt = set(new).difference(vocabulary.reserved, *map(pieces_of, parent.tokenisers))
    gains_subwords = any(len(piece) > 1 for piece in learnt)
    config = source.read_config()
    is_t5 = (config.model.positions, config.model.attention_scale) == ("relative", "one")
    recipe = fitted_fine_tuning(asked, Parent(parameter_counts(config)[0], is_t5), gains_subwords)
    if recipe:
        say(f"To suit the model: {', '.join(f'`{name}`={x:g}' for name, x in recipe.items())}.")
    return recipe | {"train.new_rows": len(new)}


def report_changes(parent: Vocabulary, vocabulary: Vocabulary) -> None:
    new = vocabulary.pieces_beyond(parent)
    if (kept := vocabulary.size - len(new)) < parent.size:
        say(f"The vocabulary keeps {kept:,} of its {parent.size:,} pieces.")
    names = {
        x: f"{x} ({in_english(code)})" for code, x in vocabulary.language_tokens.items() if x in new
    }
    tokens = [names.get(piece, piece) for piece in new if piece in vocabulary.reserved]
    characters = [piece for piece in new if len(piece) == 1]
    gains = [" ".join(tokens)] * bool(tokens)
    if characters:
        more = " …" * (len(characters) > _SHOWN)
        noun = "character" + "s" * (len(characters) > 1)
        gains.append(f"{len(characters):,} {noun} ({' '.join(characters[:_SHOWN])}{more})")
    if subwords := len(new) - len(tokens) - len(characters):
        gains.append(f"{subwords:,} subword" + "s" * (subwords > 1))
    if gains:
        quote(f"The vocabulary gains {', '.join(gains)}.")
