"""`admit report`."""

import json
from pathlib import Path
from textwrap import wrap

from pipeline import storage
from pipeline.cli.arguments import Parser
from pipeline.cli.terminal import printable, show, shown_path
from pipeline.errors import Refused
from pipeline.runs.manifest import REPORT, damage_in, normal_path, open_folders, refuse_as_output
from pipeline.storage.atomic import workspace, written_aside


def main(arguments: list[str]) -> int:
    parser = Parser("report", "example:\n  admit report runs/a")
    parser.add_argument("run", metavar="RUN", help="a run or sweep folder")
    parser.add_argument("--out", type=Path, metavar="FILE", help=f"where to write it, in place of RUN/{REPORT}")
    parser.add_argument("--json", action="store_true", help="print the findings as an array")
    options = parser.parse_args(arguments)
    folder, runs = normal_path(options.run), open_folders([options.run])
    if options.out:
        refuse_as_output(options.out, runs)
    elif storage.is_remote(folder):
        raise Refused("A run in S3 is never changed. Say where the report goes, as in --out report.html")

    from polars.exceptions import PolarsError

    from pipeline.analysis.database import Database
    from pipeline.analysis.findings import findings
    from pipeline.web.report import run_page, sweep_page

    found = []
    if runs[0].path == folder:
        with Database(runs) as database, damage_in(runs, PolarsError):
            found = findings(database)
            page = run_page(database, found)
    else:
        page = sweep_page(folder.rpartition("/")[2], runs)
    if options.out:
        with written_aside(options.out) as aside:
            aside.write_bytes(page)
    else:
        # Under the run's lock, so that the report can't land in a run that has replaced this one.
        with workspace(Path(folder)) as work:
            for run in runs:
                run.files("decisions")
            (work / REPORT).write_bytes(page)
            (work / REPORT).replace(Path(folder, REPORT))
    if options.json:
        print(json.dumps([finding._asdict() for finding in found], indent=2))
        return 0
    for finding in found:
        texts = (finding.evidence, f"Next: {finding.next_step}")
        show(
            [
                finding.title,
                *(f"  {line}" for text in texts for line in wrap(printable(text), 110, break_on_hyphens=False)),
                "",
            ]
        )
    show([f"Wrote {options.out or shown_path(f'{folder}/{REPORT}')}"])
    return 0
