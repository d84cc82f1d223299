"""`tx.report`: one page for a run or a sweep."""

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
        output: The file to write. By default, report.html in that folder.
        devices: How many of this machine's devices to translate with. By default, all.

    Returns:
        The page's path.

    Example:
        >>> webbrowser.open(tx.report("runs/demo").absolute().as_uri())
    """
    require("pictures", "A report")
    from tx.reports.run_page import run_page
    from tx.reports.sweep_page import sweep_page

    run, sweep = Workdir(workdir), SweepFolder(workdir)
    if not sweep.holds_sweep():
        run.read_config()
    path = output_path("output", output or Path(workdir, "report.html"))
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UserError(f"`output`={output} must be a file whose name ends in .html.")
    if not path.exists():
        check_writable("output", path)
        path.parent.mkdir(parents=True, exist_ok=True)
    with new_file("output", path) as file:
        file.write((sweep_page(sweep) if sweep.holds_sweep() else run_page(run, devices)).encode())
    return path
