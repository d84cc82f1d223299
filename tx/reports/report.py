"""`tx.report`: one page for a run or a sweep, or its curves as a figure."""

import os
from pathlib import Path

from tx.errors import UserError
from tx.runtime.extras import require
from tx.storage.outputs import check_writable, new_file, output_path
from tx.storage.workdir import Workdir
from tx.sweeps.folder import SweepFolder


def report(
    workdir: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    devices: int | None = None,
) -> Path:
    """Writes one HTML page about a run or a sweep. It works offline, and so can be mailed.

    A run's page has its curves, its validation scores, its best and worst translations, their
    attention and its settings. It can be made while training goes on.

    Args:
        workdir: The folder of a run or of a sweep.
        output: The file to write. By default, report.html in that folder. A name that ends in
            .pdf or .svg gets only the curves, as a figure for a paper.
        devices: How many of this machine's devices to translate with. By default, all.

    Returns:
        The file's path.

    Example:
        >>> webbrowser.open(tx.report("runs/demo").absolute().as_uri())
    """
    require("pictures", "A report")
    run, sweep = Workdir(workdir), SweepFolder(workdir)
    if not sweep.holds_sweep():
        run.read_config()
    path = output_path("output", output or Path(workdir, "report.html"))
    if path.suffix.lower() not in (".html", ".htm", ".pdf", ".svg") or path.is_dir():
        raise UserError(f"`output`={output} must be a file whose name ends in .html, .pdf or .svg.")
    if not path.exists():
        check_writable("output", path)
        path.parent.mkdir(parents=True, exist_ok=True)
    with new_file("output", path) as file:
        file_type = path.suffix.lower().removeprefix(".")
        is_page = file_type.startswith("htm")
        file.write(_page(run, sweep, devices) if is_page else _figure(run, sweep, file_type))
    return path


def _page(run: Workdir, sweep: SweepFolder, devices: int | None) -> bytes:
    from tx.reports.run_page import run_page
    from tx.reports.sweep_page import sweep_page

    return (sweep_page(sweep) if sweep.holds_sweep() else run_page(run, devices)).encode()


def _figure(run: Workdir, sweep: SweepFolder, file_type: str) -> bytes:
    from tx.reports.curves_figure import curves_figure
    from tx.reports.run_curves import run_panels
    from tx.reports.sweep_page import sweep_panels

    if sweep.holds_sweep():
        panels = sweep_panels(sweep)
    else:
        panels = run_panels(run.read_metrics(), run.read_config().train.metric)
    if not (panels := [p for p in panels if any(any(curve.seeds) for curve in p.curves)]):
        raise UserError(f"{run.name} has logged nothing, so it has no curves to draw.")
    return curves_figure(panels, file_type)
