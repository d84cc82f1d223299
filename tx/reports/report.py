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
    """Writes a page that works offline, also while training goes on, and returns its path."""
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
