"""`admit sql`."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import wrap

import duckdb

from pipeline.analysis.database import Database
from pipeline.analysis.sql_text import literal, name
from pipeline.cli.arguments import Parser
from pipeline.cli.terminal import printable, show, table
from pipeline.errors import Refused
from pipeline.runs.manifest import is_run_or_sweep, open_folders, refuse_as_output
from pipeline.storage.atomic import written_aside
from pipeline.wording import counted

VIEWS = {
    "decisions": ("every record", "select decision, count(*) from decisions group by 1 order by 2 desc"),
    "admitted": ("the admitted records, with their payload's fields too", "select avg(training_reward) from admitted"),
    "groups": ("every group", "select task_id, mean_reward from groups order by 2 limit 5"),
    "batches": ("every batch", "select batch_id, records, output_tokens from batches"),
    "runs": ("every run, with its settings", 'select run, status, admitted, "batch.size" from runs'),
}
EPILOG = """\
examples:
  admit sql runs/a                      lists the views
  admit sql runs/a "select decision, count(*) from decisions group by 1"
  admit sql runs/a runs/b "select run, avg(training_reward) from admitted group by 1" --out means.csv
"""
_SHOWN_ROWS = 200
_COPY_OPTIONS = {
    "csv": "format csv",
    "json": "format json, array true",
    "jsonl": "format json",
    "parquet": "format parquet",
}


def _list_views(database: Database) -> None:
    for view, (holds, example) in VIEWS.items():
        # `admitted` is described without its payload, which would have to be read for that.
        with database.query(f"from {'decisions' if view == 'admitted' else view}") as rows:
            columns = "those of decisions, and the payload's" if view == "admitted" else ", ".join(rows.columns)
        show(
            [
                f"{view}: {holds}",
                *wrap(columns, 110, initial_indent="  ", subsequent_indent="  "),
                f"  e.g. {example}",
                "",
            ]
        )


def _guarded(value: str, dtype: str, format: str) -> str:
    """In CSV, text that a spreadsheet would run as a formula gets an apostrophe first. JSON has no NaN."""
    if format == "csv" and dtype == "VARCHAR":
        formula = f"regexp_matches({value}, '^\\s*[-=+@]') and try_cast({value} as double) is null"
        return f"if({formula}, '''' || {value}, {value})"
    return f"if(isfinite({value}), {value}, null)" if "json" in format and dtype in ("DOUBLE", "FLOAT") else value


def _save(rows: duckdb.DuckDBPyRelation, format: str, path: Path) -> None:
    typed = enumerate(zip(rows.columns, rows.types, strict=True), 1)
    guarded = rows.project(
        ", ".join(f"{_guarded(f'#{n}', str(dtype), format)} as {name(column)}" for n, (column, dtype) in typed)
    )
    guarded.query("result", f"copy result to {literal(str(path))} ({_COPY_OPTIONS[format]})")


def _print(rows: duckdb.DuckDBPyRelation, format: str) -> None:
    if format == "table":
        # Dates and nested values are shown as DuckDB writes them.
        keep = (
            dtype.id in ("varchar", "boolean", "double", "float") or dtype.id.endswith(("int", "integer"))
            for dtype in rows.types
        )
        cells = ", ".join(f"#{n}" if as_is else f"#{n}::text" for n, as_is in enumerate(keep, 1))
        found = rows.limit(_SHOWN_ROWS + 1).project(cells).fetchall()
        show(table(rows.columns, found[:_SHOWN_ROWS]))
        if len(found) > _SHOWN_ROWS:
            print(f"The first {counted(_SHOWN_ROWS, 'row')}. --format csv, --format json and --out give them all.")
        return
    with TemporaryDirectory(prefix="admit-") as folder:
        _save(rows, format, path := Path(folder, "rows"))
        with path.open(encoding="utf-8", newline="") as text:
            if sys.stdout.isatty():
                sys.stdout.writelines(printable(line.strip("\t\n")) + "\n" for line in text)
            else:
                shutil.copyfileobj(text, sys.stdout)


def main(arguments: list[str]) -> int:
    parser = Parser("sql", EPILOG)
    parser.add_argument("runs", nargs="+", metavar="RUN... [QUERY]", help="run or sweep folders, then a DuckDB query")
    parser.add_argument("--format", choices=["table", "csv", "json"], help="default: table, or by --out's extension")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write to a .csv, .json, .jsonl or .parquet file")
    options = parser.parse_intermixed_args(arguments)
    *folders, query = options.runs
    if not folders or is_run_or_sweep(query):
        folders, query = options.runs, None
    runs = open_folders(folders)
    format = options.format or (options.out.suffix[1:].lower() if options.out else "table")
    if options.out:
        if query is None or format not in _COPY_OPTIONS:
            raise Refused("--out needs a query, and a file name that ends in .csv, .json, .jsonl or .parquet.")
        if (named := options.out.suffix[1:].lower()) in _COPY_OPTIONS and named != format:
            raise Refused(f"--format {format} disagrees with the name {options.out}. Leave --format out.")
        refuse_as_output(options.out, runs)
    with Database(runs) as database:
        if query is None:
            _list_views(database)
            return 0
        with database.query(query) as rows:
            if options.out is None:
                _print(rows, format)
            else:
                with written_aside(options.out) as aside:
                    _save(rows, format, aside)
    return 0
