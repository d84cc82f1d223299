"""The charts of one run's log: its usual figures, the layers' norms, and whatever else is there."""

import itertools
import math
import re
from collections import defaultdict

from tx.evaluation.metrics import title
from tx.reports import charts
from tx.reports.curves_figure import Panel
from tx.reports.page_parts import Log, series

_USUAL = {"step", "seconds", "target_tokens", "loss", "learning_rate"}
_GRADIENT = "gradient_norm"
_NORMS = {
    _GRADIENT: "Norm of each layer's gradient",
    "weight_norm": "Norm of each layer's weights",
    "update_norm": "Norm of each layer's update",
}
_MOST_POINTS = 200  # In one layer's curve. A deep model has hundreds of such curves.


def validation_curves(log: Log, figure: str) -> list[charts.Curve]:
    """The one set's curve, which has no name; or each set's, and their mean."""
    prefix, colours = f"valid_{figure}/", itertools.cycle(charts.COLOURS)
    keys = [key for key in _names(log) if key.startswith(prefix)]
    sets = [charts.Curve(k.removeprefix(prefix), next(colours), [series(log, k)]) for k in keys]
    name, colour = ("mean", "black") if sets else ("", charts.COLOURS[0])
    return [*sets, charts.Curve(name, colour, [series(log, f"valid_{figure}")])]


def validated_figures(metric: str) -> list[str]:
    """The scores in the log of a run with this `train.metric`, besides the loss."""
    return [name for name in dict.fromkeys([metric, "bleu"]) if name != "loss"]


def run_panels(log: Log, metric: str) -> list[Panel]:
    objective = Panel("training loss", [charts.Curve("", "grey", [series(log, "loss")])])
    figures = "loss", validated_figures(metric)[0]
    return [
        objective,
        *(Panel(f"validation {title(f)}", validation_curves(log, f)) for f in figures),
    ]


def training_curves(log: Log, metric: str = "bleu") -> list[charts.Chart]:
    speeds = {
        now["step"]: (now["target_tokens"] - then["target_tokens"]) / elapsed
        for then, now in itertools.pairwise(line for line in log if "loss" in line)
        if (elapsed := now["seconds"] - then["seconds"]) > 0
    }
    blue, orange = charts.COLOURS[:2]
    losses = [
        charts.Curve("training objective", blue, [series(log, "loss")]),
        charts.Curve("validation", orange, [series(log, "valid_loss")]),
    ]
    single = {
        "Learning rate": series(log, "learning_rate"),
        "Speed, in target tokens a second": speeds,
    }
    drawn = [charts.curves("Loss, in nats a token", losses, has_legend=True)] if log else []
    for figure in *validated_figures(metric), "loss":
        lines = validation_curves(log, figure)
        if len(lines) > 1 or (figure != "loss" and lines[0].seeds[0]):
            heading = f"Validation {title(figure)}" + ", greedy" * (figure != "loss")
            drawn.append(charts.curves(heading, lines, has_legend=len(lines) > 1))
    drawn += [_one_curve(name, values) for name, values in single.items() if values]
    if norms := series(log, _GRADIENT):
        drawn.append(
            charts.norms("Norm of the gradient, log scale", [charts.Norms("", blue, norms)])
        )
    return drawn


def layer_curves(log: Log) -> list[charts.Chart]:
    """A chart for each kind of norm, with a curve for each top-level part of the model."""
    names, drawn = _names(log), []
    for norm, heading in _NORMS.items():
        own = [name.removeprefix(f"{norm}/") for name in names if name.startswith(f"{norm}/")]
        if parts := {part: values for part in own if (values := series(log, f"{norm}/{part}"))}:
            drawn.append(_layer_chart(heading, parts))
    return drawn


def further_curves(log: Log, metric: str = "bleu") -> list[charts.Chart]:
    """A chart for each other name that has numbers: sown values, and what callbacks return."""
    validated = [f"valid_{figure}" for figure in (metric, "bleu", "loss")]
    usual, prefixes = {*_USUAL, _GRADIENT, *validated}, (*_NORMS, *validated)
    names = (
        n
        for n in _names(log)
        if n not in usual and not n.startswith(tuple(f"{p}/" for p in prefixes))
    )
    found = ((name, series(log, name)) for name in names)
    return [
        _one_curve(n, values) for n, values in found if any(map(math.isfinite, values.values()))
    ]


def _names(log: Log) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(log)))


def _one_curve(heading: str, values: dict[float, float]) -> charts.Chart:
    return charts.curves(heading, [charts.Curve("run", charts.COLOURS[0], [values])])


def _layer_chart(heading: str, parts: dict[str, dict[float, float]]) -> charts.Chart:
    """A stack's layers have shades of one colour, from light to dark. The legend names a few."""
    lines, zeros, colours = [], [], itertools.cycle(charts.COLOURS[2:])
    stack_colours = {"encoder_": charts.COLOURS[0], "decoder_": charts.COLOURS[1]}
    for stack, names in _stacks(list(parts)).items():
        colour = stack_colours.get(stack) or next(colours)
        moving = [name for name in names if any(parts[name].values())]
        named = moving if len(moving) <= 3 else [moving[0], moving[len(moving) // 2], moving[-1]]
        for name in moving:
            depth = names.index(name) / (len(names) - 1) if len(names) > 1 else 0.5
            label = name if name in named else ""
            lines.append(charts.Norms(label, charts.shade(colour, depth), _thinned(parts[name])))
        for is_moving, group in itertools.groupby(names, moving.__contains__):
            first, *others = group
            zeros += [] if is_moving else [" to ".join([first, *others[-1:]])]
    note = f"Zero throughout, and not drawn: {', '.join(zeros)}." if zeros else ""
    return charts.norms(heading, lines)._replace(note=note)


def _stacks(parts: list[str]) -> dict[str, list[str]]:
    """Parts whose names differ only in a final number, in the order of that number."""
    stacks = defaultdict(list)
    for part in sorted(parts, key=lambda part: (len(part), part)):  # So 9 comes before 10.
        stacks[re.sub(r"\d+$", "", part)].append(part)
    return dict(sorted(stacks.items(), key=lambda item: (item[0].startswith("decoder"), item[0])))


def _thinned(values: dict[float, float]) -> dict[float, float]:
    """The highest of each few points, so that no spike is lost."""
    points, size = list(values.items()), math.ceil(len(values) / _MOST_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return dict(max(group, key=lambda point: point[1]) for group in groups)
