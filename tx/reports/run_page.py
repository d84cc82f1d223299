"""The page of one run. It shows validation pairs, and leaves the test set unseen."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.metrics import CHRF

from tx.config import Config
from tx.config.registry import names_of
from tx.errors import UserError
from tx.evaluation import metrics
from tx.models import count_parameters
from tx.pictures.attention import explorer_data
from tx.pictures.pages import page
from tx.pictures.tables import with_spread
from tx.reports import charts
from tx.reports.page_parts import settings_rows
from tx.reports.run_curves import further_curves, layer_curves, training_curves
from tx.runtime.messages import say, silenced
from tx.storage import checkpoints
from tx.storage.workdir import Workdir
from tx.translation.chosen_metrics import chosen_metrics, signature_of
from tx.translation.loading import load_with
from tx.translation.outcomes import Outcome, mean_scores, run_on_sets, scores
from tx.translation.scored_pairs import ScoredPairs, stored_sets
from tx.translation.training_sources import warn_if_backwards, was_chosen_on_validation
from tx.translation.translator import Translator

_EXAMPLES = 6  # Of the best translations, and of the worst.
_EXPLORED = 6  # Sentences.
_MOST_SHOWN = 12  # Sets whose translations are shown.
_LENGTH_GROUPS = 5
_LONGEST_EXPLORED = 64  # Subwords a side.


class Example(NamedTuple):
    chrf: float
    source: str
    translation: str
    reference: str


def run_page(folder: Workdir, devices: int | None) -> str:
    config, origin, log = folder.read_config(), folder.read_origin(), folder.read_metrics()
    progress, absent, model = checkpoints.newest(folder), "There is no checkpoint yet.", None
    if not folder.read_pairs("valid"):
        absent = "There are no validation pairs to translate."
    elif progress:
        try:
            model = _model_sections(folder, config, devices)
        except (UserError, RuntimeError) as error:
            if progress.choice:
                raise
            # A run that is going can own the accelerator, or remove a checkpoint as it is read.
            absent = f"The model could not be loaded: {error}"
    return page(
        "run.html",
        folder.path.name,
        config=config,
        directions=[str(each) for each in folder.read_directions() if all(each)],
        is_finished=bool(progress and progress.choice),
        step=int(max((line["step"] for line in log), default=0)),
        minutes=folder.read_seconds() / 60,
        parameters=count_parameters(config),
        pretrained=origin.get("pretrained"),
        saved=origin.get("saved"),
        chose_weights=was_chosen_on_validation(origin, None),
        launch=origin["launches"][-1] if origin["launches"] else None,
        curves=training_curves(log, config.train.metric),
        layer_curves=layer_curves(log),
        further_curves=further_curves(log, config.train.metric),
        model=model,
        absent=absent,
        metric_title=metrics.title,
        with_spread=with_spread,
        settings=settings_rows(folder.read_settings(), origin["preset"]),
    )


def _model_sections(folder: Workdir, config: Config, devices: int | None) -> dict[str, Any]:
    warn_if_backwards(folder)
    sets = stored_sets(folder, config.data, "valid")
    say(f"Translating {sum(len(pairs.pairs) for pairs in sets):,} validation sentences.")
    translator = load_with(config.decode, folder, None, devices)
    # A plug-in's metric is shown only if its file has been loaded.
    chosen = chosen_metrics(set(names_of("metric")) & {config.train.metric}, config)
    outcomes = run_on_sets(sets, translator)
    by_set = [scores(*each, chosen) for each in zip(sets, outcomes, strict=True)]
    sections = [
        _set_section(pairs, outcome, translator.with_direction(*pairs.direction), len(sets))
        for pairs, outcome in zip(sets[:_MOST_SHOWN], outcomes, strict=False)
    ]
    return {
        "scores": mean_scores(by_set),
        "sets": list(zip(sets, by_set, strict=True)),
        "sentences": sum(len(pairs.pairs) for pairs in sets),
        "signature": signature_of("bleu", chosen["bleu"], sets),
        "sections": sections,
        "explorer": explorer_data([each for own in sections for each in own["explored"]]),
    }


def _set_section(
    pairs: ScoredPairs, outcome: Outcome, translator: Translator, sets: int
) -> dict[str, Any]:
    config, chrf, most = translator.config, CHRF(), math.ceil(_EXPLORED / sets)
    examples = [
        Example(chrf.sentence_score(translation, [target]).score, source, translation, target)
        for (source, target), translation in zip(pairs.pairs, outcome.translations, strict=True)
    ]
    ranked = sorted(examples, key=lambda example: (example.chrf, len(example.source)))
    count = min(_EXAMPLES if sets == 1 else _EXAMPLES // 2, len(ranked) // 2)
    with silenced():
        sources = [source for source, _ in pairs.pairs]
        lengths = list(map(len, translator.vocabulary.encode_source(sources)))
        longest = min(_LONGEST_EXPLORED, config.decode.max_length)
        short = [e for e, n in zip(examples, lengths, strict=True) if n <= longest]
        explored = [
            translator.attention(example.source, max_length=min(config.decode.max_length, 256))
            for example in short[:: max(len(short) // most, 1)][:most]
        ]
    return {
        "name": pairs.name,
        "by_length": _by_length(pairs, outcome.translations, lengths),
        "best": ranked[::-1][: count or 1],
        "worst": ranked[:count],
        "explored": explored,
    }


def _by_length(
    pairs: ScoredPairs, translations: Sequence[str], lengths: Sequence[int]
) -> charts.Chart:
    """In groups of about equal size."""
    borders = np.unique(np.quantile(lengths, np.linspace(0, 1, _LENGTH_GROUPS + 1)[1:]))
    groups, labels, values = np.searchsorted(borders, lengths), [], []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group).tolist()
        own = sorted({lengths[i] for i in members})
        span = f"{own[0]}–{own[-1]}" if len(own) > 1 else str(own[0])
        labels.append(f"{span}\nn = {len(members):,}")
        references = [[pairs.pairs[i][1] for i in members]]
        lines = [translations[i] for i in members]
        values.append(metrics.corpus_score("bleu", lines, references, pairs.tokenizer))
    return charts.bars("BLEU by sentence length", labels, values, "subwords in the source")
