"""The page of a sweep. It reads the trials' logs, and loads no model."""

from collections import defaultdict
from typing import Any

from tx.config import flatten, known_settings
from tx.config.setting import shown
from tx.evaluation.metrics import title
from tx.pictures import tables
from tx.pictures.pages import page
from tx.reports import charts
from tx.reports.curves_figure import Panel
from tx.reports.page_parts import series, settings_rows
from tx.reports.run_curves import validated_figures
from tx.sweeps.folder import SweepFolder
from tx.sweeps.plan import Plan, wanted
from tx.sweeps.results import Point, Sweep, tally
from tx.sweeps.space import Range, parse_space
from tx.training.recipe import left_to_size

_MOST_DRAWN = 40  # Points, from the best.


def sweep_page(folder: SweepFolder) -> str:
    record = folder.read()
    basis, launch, sweep = record.basis, record.launch, folder.results(record)
    points, space = sweep.points, parse_space(launch["space"])
    colours = dict(zip((point.name for point in points), charts.COLOURS, strict=False))
    has_winner = bool(points and points[0].complete)
    options = launch["seeds"], launch["trials"], sweep.objective, "random"
    plan = Plan(sweep.request, space, *options, basis.get("corpus_format", 1))
    waiting = sum(trial.state == "waiting" for trial in wanted(plan, sweep.trials))
    return page(
        "sweep.html",
        folder.path.name,
        sweep=sweep,
        waiting=waiting,
        figures=sweep.figures,
        points=points,
        colours=defaultdict(lambda: charts.GREY, colours),
        command=sweep.command if has_winner else None,
        curves=_curves(folder, points[:_MOST_DRAWN], colours, sweep.config.train.metric),
        effects=[_effect(sweep, name, space.get(name)) for name in sweep.varied if has_winner],
        settings=settings_rows(_shared_settings(sweep), basis["preset"]),
        tally=tally,
        with_spread=tables.with_spread,
    )


def sweep_panels(folder: SweepFolder) -> list[Panel]:
    """Of as many points as there are colours, from the best, each named by its settings."""
    sweep = folder.results()
    points = sweep.points[: len(charts.COLOURS)]
    colours = dict(zip((point.name for point in points), charts.COLOURS, strict=False))
    names = {
        point.name: ", ".join(
            f"{k.partition('.')[2]} {shown(x)}" for k, x in point.settings.items()
        )
        for point in points
    }
    figure = validated_figures(sweep.config.train.metric)[0]
    axes = "training loss", "validation loss", f"validation {title(figure)}"
    lines = _lines(folder, points, colours, ["loss", "valid_loss", f"valid_{figure}"])
    return [
        Panel(axis, [curve._replace(name=names[curve.name]) for curve in own])
        for axis, own in zip(axes, lines, strict=True)
    ]


def _curves(
    folder: SweepFolder, points: list[Point], colours: dict[str, str], metric: str
) -> list[charts.Chart]:
    titles = {f"valid_{f}": f"Validation {title(f)}, greedy" for f in validated_figures(metric)}
    titles |= {"valid_loss": "Validation loss", "loss": "Training objective"}
    lines = _lines(folder, points, colours, list(titles))
    return [charts.curves(t, own) for t, own in zip(titles.values(), lines, strict=True) if own]


def _lines(
    folder: SweepFolder, points: list[Point], colours: dict[str, str], keys: list[str]
) -> list[list[charts.Curve]]:
    """For each of these names in the log, a curve for each point that has it."""
    logs = {
        point.name: [folder.trial(t).read_metrics() for t in point.trials if t.state != "failed"]
        for point in points
    }
    return [
        [
            charts.Curve(name, colours.get(name, charts.GREY), seeds)
            for name, own in logs.items()
            if any(seeds := [series(log, key) for log in own])
        ]
        for key in keys
    ]


def _effect(sweep: Sweep, name: str, dimension: Range | list | None) -> charts.Chart:
    axis = f"validation {sweep.figures[sweep.objective]}"
    results = [
        (point.settings[name], trial.score(sweep.objective))
        for point in sweep.points
        for trial in point.complete
    ]
    if isinstance(dimension, Range) and all(value for value, _ in results):
        x, y = map(list, zip(*results, strict=True))
        return charts.effect_of_range(name, x, y, axis, dimension.log)
    groups = defaultdict(list)
    for value, score in sorted(results, key=lambda result: (result[0] is not None, result[0])):
        groups[shown(value)].append(score)
    return charts.effect_of_list(name, groups, axis)


def _shared_settings(sweep: Sweep) -> dict[str, Any]:
    """Trials that fine-tune have their source's shape, and others may follow the corpus.

    Each one's own page shows those settings.
    """
    sized = left_to_size(sweep.config)
    inherits = sweep.config.train.init_from or "train.init_from" in sweep.varied
    return {
        name: x
        for name, x in flatten(sweep.config).items()
        if name not in sized and not (inherits and known_settings()[name].inherited == "always")
    }
