"""`admit sql`: query a run, a series, a sweep or several runs."""

import argparse
import shutil
import sys
from pathlib import Path

import duckdb

from pipeline.analysis.database import Database
from pipeline.analysis.queries import user_query
from pipeline.analysis.saving import FORMATS, save_rows
from pipeline.analysis.views import VIEWS
from pipeline.cli.arguments import Parser
from pipeline.cli.terminal import paragraph, printable, show, table
from pipeline.errors import Refused
from pipeline.runs.folder import is_run_or_sweep, open_folders, refuse_as_output
from pipeline.storage import refuse_url
from pipeline.storage.atomic import written_aside
from pipeline.wording import plural

EPILOG = """\
examples:
  admit sql runs/a  # lists the views
  admit sql runs/a "select decision, count(*) from decisions group by 1"
  admit sql runs/a runs/b "select run, avg(training_reward) from admitted group by 1" --out means.csv
"""
_SHOWN_ROWS = 200


def _list_views(database: Database) -> None:
    for name, view in VIEWS.items():
        if view.has_payload:  # Its columns are known only once it has been read.
            columns = "those of decisions, and the payload's"
        else:
            with user_query(database, f"from {name}") as rows:
                columns = ", ".join(rows.columns)
        show([f"{name}: {view.holds}", *paragraph(columns), f"  e.g. {view.example}", ""])


def _is_plain(type_id: str) -> bool:
    return type_id in ("varchar", "boolean", "double", "float") or type_id.endswith(("int", "integer"))


def _print_table(rows: duckdb.DuckDBPyRelation) -> None:
    # Dates and nested values are shown as DuckDB writes them.
    cells = (f"#{n}" if _is_plain(dtype.id) else f"#{n}::text" for n, dtype in enumerate(rows.types, 1))
    found = rows.limit(_SHOWN_ROWS + 1).project(", ".join(cells)).fetchall()
    show(table(rows.columns, found[:_SHOWN_ROWS]))
    if len(found) > _SHOWN_ROWS:
        print(f"The first {plural(_SHOWN_ROWS, 'row')}. --format csv, --format json and --out give them all.")


def _print_as_file(rows: duckdb.DuckDBPyRelation, format: str, scratch: Path) -> None:
    path = scratch / "rows"
    save_rows(rows, format, path)
    with path.open(encoding="utf-8", newline="") as text:
        if sys.stdout.isatty():
            sys.stdout.writelines(printable(line.strip("\t\n")) + "\n" for line in text)
        else:
            shutil.copyfileobj(text, sys.stdout)


def _format_of(options: argparse.Namespace, query: str | None) -> str:
    if options.out is None:
        return options.format or "table"
    by_name = options.out.suffix.removeprefix(".").lower()
    format: str = options.format or by_name
    if query is None or format not in FORMATS:
        raise Refused("--out needs a query, and a file name that ends in .csv, .json, .jsonl or .parquet.")
    if by_name in FORMATS and by_name != format:
        raise Refused(f"--format {format} disagrees with the name {options.out}. Leave --format out.")
    return format


def main(arguments: list[str]) -> int:
    """Run the command, and return its exit code."""
    parser = Parser("sql", EPILOG)
    parser.add_argument("runs", nargs="+", metavar="RUN... [QUERY]", help="run or sweep folders, then a DuckDB query")
    parser.add_argument("--format", choices=["table", "csv", "json"], help="default: table, or by --out's extension")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write to a .csv, .json, .jsonl or .parquet file")
    options = parser.parse_intermixed_args(arguments)
    folders = options.runs
    query = folders.pop() if len(folders) > 1 and not is_run_or_sweep(folders[-1]) else None
    runs = open_folders(folders)
    format = _format_of(options, query)
    if options.out:
        refuse_url(options.out)
        refuse_as_output(options.out, runs)
    with Database(runs) as database:
        if query is None:
            _list_views(database)
            return 0
        with user_query(database, query) as rows:
            if options.out:
                with written_aside(options.out) as aside:
                    save_rows(rows, format, aside)
            elif format == "table":
                _print_table(rows)
            else:
                _print_as_file(rows, format, database.scratch_folder())
    return 0
