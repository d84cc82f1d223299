"""The commands that try an idea, test it and show why: sweep, compare, report and attention."""

import contextlib
import json

import tx
from tx.cli.common import (
    ALL_SETTINGS,
    CHECKPOINT,
    DEVICES,
    DIRECTION,
    JSON,
    ONE_BEST,
    SCORING,
    SOURCES,
    WORKDIR,
)
from tx.cli.flags import Command, Flag, Values
from tx.config import Request
from tx.errors import UserError
from tx.pictures.tables import FORMATS

_SWEEP_OPTIONS = [
    Flag("space", "FILE", "Settings to vary, in TOML: model.dropout = [0.1, 0.3]."),
    Flag("seeds", "N", "Seeds at each point, counting up from --train.seed.", "integer"),
    Flag("trials", "N", "How many trials in all: points times seeds. Ranges need it.", "integer"),
    Flag("objective", "NAME", "What ranks: any metric, or loss. By default --train.metric."),
    Flag("sampler", "tpe|random", "How ranges are searched; tpe by default."),
    Flag("prune", "", "Stop a trial whose validation falls below the median.", "switch"),
    Flag(
        "vectorise",
        "N",
        "Trials in one compiled step. By default as many as fill an accelerator, and 1 on a CPU.",
        "integer",
    ),
    Flag("workers", "N", "Processes that train, and share out the cores or GPUs.", "integer"),
    Flag("devices", "N", "Use N of a worker's devices for each trial.", "integer"),
    Flag("storage", "URL", "A PostgreSQL database through which many machines share the sweep."),
    Flag("study", "NAME", "The sweep's name in that database; its folder's name by default."),
    Flag("retry_failed", "", "Run the failed trials again.", "switch"),
    Flag("dry_run", "", "List the trials, and write nothing.", "switch"),
]


def _sweep(values: Values) -> None:
    from tx.sweeps.folder import SweepFolder

    vary = {}
    for flag in values.get("vary", ()):
        name, has_values, text = flag.partition("=")
        if not has_values or name in vary:
            raise UserError(
                f"--vary={flag} must name a setting that no other --vary names, and its values, "
                "as in --vary=model.dropout=0.1,0.3."
            )
        vary[name] = text
    folder = SweepFolder(values["workdir"])
    config = _shared_settings(
        values, vary, folder.results().request if folder.holds_sweep() else None
    )
    options = {flag.name: values[flag.name] for flag in _SWEEP_OPTIONS if flag.name in values}
    options.setdefault("workers", 1)  # So that a crash costs one trial, and not the sweep.
    print(tx.sweep(config, values["workdir"], vary, **options))


def _shared_settings(values: Values, vary: dict[str, str], stored: Request | None) -> Request:
    """Where the preset's value of a varied setting does not fit the flags, one of its own does."""
    from tx.cli.settings import resolve
    from tx.sweeps.space import asked_space

    try:
        return resolve(values, stored)
    except UserError:
        for name, choices in asked_space(vary, values.get("space")).items():
            for choice in choices if isinstance(choices, list) else ():
                with contextlib.suppress(UserError):
                    return resolve(values | {name: choice}, stored)
        raise


def _compare(values: Values) -> None:
    from tx.cli.settings import keywords
    from tx.reports.comparison import check_format

    style = check_format(values.get("format", "text"))
    names = "split", "references", "metrics", "all_points", "devices"
    options = {name: values[name] for name in names if name in values}
    comparison = tx.compare(values.get("operands", ()), **options, **keywords(values))
    print(json.dumps(comparison.to_dict()) if values.get("json") else comparison.format(style))


def _report(values: Values) -> None:
    print(tx.report(values["workdir"], values.get("output"), devices=values.get("devices")))


def _attention(values: Values) -> None:
    from tx.cli.settings import keywords
    from tx.translation.attention import check_output

    check_output(values["output"], kinds := values.get("kind", ()))
    translator = tx.load(
        values["workdir"], checkpoint=values.get("checkpoint"), devices=values.get("devices")
    )
    decode = keywords(values)
    translator = translator.with_direction(decode.pop("source", None), decode.pop("target", None))
    attention = translator.attention(values["text"], values.get("target"), **decode)
    attention.save(values["output"], kinds, values.get("layer", ()))
    print(attention.translation)


COMMANDS = (
    Command(
        "sweep",
        "Train many runs and rank them on validation. The same command again resumes.",
        [
            "tx sweep --workdir=runs/search --preset=demo --trials=12 "
            "--vary=optimizer.learning_rate=log:0.001:0.1",
            "tx sweep --workdir=runs/dropout --preset=demo --vary=model.dropout=0,0.1 --seeds=3",
        ],
        [
            Flag("workdir", "DIR", "The sweep's folder.", required=True),
            Flag(
                "vary",
                "FIELD=VALUES",
                "A setting, with a,b,c or a JSON array; for a number also LOW:HIGH or "
                "log:LOW:HIGH. Repeatable.",
                "texts",
            ),
            *_SWEEP_OPTIONS,
            *SOURCES,
            *ALL_SETTINGS,
        ],
        _sweep,
    ),
    Command(
        "compare",
        "Score runs, sweeps or files of translations, and say whether they differ from the first.",
        [
            "tx compare --format=latex Theirs=theirs.de Ours=runs/idea",
            "tx compare runs/default runs/idea",
        ],
        [
            Flag("all_points", "", "Show every point of a sweep, and not only its best.", "switch"),
            Flag("format", "|".join(FORMATS), "How to print the table; text by default."),
            JSON,
            DEVICES,
            *SCORING,
        ],
        _compare,
        operands="[NAME=]PATH [NAME=]PATH...",
    ),
    Command(
        "report",
        "Write one HTML page about a run or a sweep, which works offline.",
        ["tx report --workdir=runs/demo"],
        [
            Flag("workdir", "DIR", "The folder of a run or a sweep.", required=True),
            Flag(
                "output", "FILE", "DIR/report.html by default. A .pdf or .svg gets only the curves."
            ),
            DEVICES,
        ],
        _report,
    ),
    Command(
        "attention",
        "Draw what each attention head looks at as a sentence is translated.",
        ['tx attention --workdir=runs/demo --text="I am a student." --output=heads.png'],
        [
            WORKDIR,
            Flag("text", "SENTENCE", "The source.", required=True),
            Flag("output", "FILE", "A .png, .svg or .pdf, or an interactive .html.", required=True),
            Flag("target", "SENTENCE", "A translation to read, in place of the model's own."),
            Flag("kind", "encoder|decoder|cross", "Draw only this kind. Repeatable.", "texts"),
            Flag("layer", "N", "Draw only this layer, from 1. Repeatable.", "integers"),
            *DIRECTION,
            CHECKPOINT,
            DEVICES,
            *ONE_BEST,
        ],
        _attention,
    ),
)
