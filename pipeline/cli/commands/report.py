"""`admit report`: write a one-file HTML report, and print the findings."""

import json
from collections.abc import Sequence
from pathlib import Path
from posixpath import basename

from pipeline import storage
from pipeline.cli.arguments import Parser
from pipeline.cli.terminal import show, shown_path
from pipeline.errors import Refused
from pipeline.runs.folder import REPORT, RunFolder, normal_path, open_folders, refuse_as_output
from pipeline.storage import refuse_url
from pipeline.storage.atomic import locked_work_folder, written_aside
from pipeline.wording import command


def main(arguments: list[str]) -> int:
    """Write a run's or a sweep's report, and print its findings."""
    parser = Parser("report", "example:\n  admit report runs/a")
    parser.add_argument("run", metavar="RUN", help="a run, sweep, series or spool folder")
    parser.add_argument("--out", type=Path, metavar="FILE", help=f"where to write it, in place of RUN/{REPORT}")
    parser.add_argument("--json", action="store_true", help="print the findings as an array")
    options = parser.parse_args(arguments)
    folder = normal_path(options.run)
    runs = open_folders([options.run])
    if options.out:
        refuse_url(options.out)
        refuse_as_output(options.out, runs)
    elif storage.is_remote(folder):
        raise Refused("A run in S3 is never changed. Say where the report goes, as in --out report.html")

    from pipeline.analysis.database import Database
    from pipeline.cli.findings import finding_lines
    from pipeline.web.overview import make_overview, run_page
    from pipeline.web.sweep import sweep_page

    if runs[0].path == folder:
        with Database(runs) as database:
            overview = make_overview(database)
        findings = overview.findings
        page = run_page(basename(folder), runs[0], overview)
    else:
        findings = []
        page = sweep_page(basename(folder), runs)
    if options.out:
        with written_aside(options.out) as aside:
            aside.write_bytes(page)
    else:
        _write_into(folder, runs, page)

    if options.json:
        print(json.dumps([finding.to_dict() for finding in findings], indent=2))
        return 0
    show(finding_lines(findings))
    show([f"Wrote {options.out or shown_path(f'{folder}/{REPORT}')}"])
    show([f"To read the records behind it: {command('view', options.run)}"])
    return 0


def _write_into(folder: str, runs: Sequence[RunFolder], page: bytes) -> None:
    # Under the run's lock, so that the report can't land in a run that has replaced this one.
    with locked_work_folder(Path(folder)) as work:
        for run in runs:
            run.files("decisions")
        (work / REPORT).write_bytes(page)
        (work / REPORT).replace(Path(folder, REPORT))
