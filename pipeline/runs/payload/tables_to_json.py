"""Converting a plan's table rows to JSON lines in scratch files, from which they are read like any others."""

from dataclasses import replace
from io import BytesIO
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from pipeline import storage
from pipeline.engines.protocol import Engine
from pipeline.runs.payload import row_groups
from pipeline.runs.payload.plan import FILE, Plan
from pipeline.runs.payload.row_groups import POSITION, WantedRows
from pipeline.sources.tasks import LENGTH, OFFSET
from pipeline.values import as_json
from pipeline.vocabulary import prefix_added_names


class _Conversion(NamedTuple):
    wanted: WantedRows
    # Whether columns with the names of added ones are renamed.
    renames_clashes: bool
    # The scratch file's number and path.
    file: int
    path: str


def _is_plain(column: pl.Series) -> bool:
    """Whether Polars writes every value exactly. It would write NaN as null, and can't write bytes."""
    if column.dtype == pl.Struct:
        return all(map(_is_plain, column.struct.unnest()))
    if column.dtype in (pl.List, pl.Array):
        return _is_plain(column.explode())
    if column.dtype.is_float():
        return bool(column.is_finite().all())
    return column.dtype.is_integer() or column.dtype in (pl.String, pl.Boolean, pl.Null, pl.Categorical, pl.Enum)


def _json_lines(table: pl.DataFrame) -> BytesIO:
    lines = BytesIO()
    if all(map(_is_plain, table)):
        table.write_ndjson(lines)
    else:
        lines.writelines(f"{as_json(record)}\n".encode() for record in table.iter_rows(named=True))
    lines.seek(0)
    return lines


def _convert(task: _Conversion) -> pl.DataFrame:
    """Returns where each row now lies, with its POSITION."""
    lengths: list[int] = []
    with storage.open_write(task.path) as file:
        for table, _ in row_groups.read_wanted(task.wanted):
            if task.renames_clashes:
                table.columns = prefix_added_names(table.columns)
            lines = _json_lines(table)
            lengths += map(len, lines)
            file.write(lines.getbuffer())
    offsets = pl.Series(OFFSET, accumulate(lengths[:-1], initial=0), pl.Int64)
    up_to_brace = pl.Series(LENGTH, lengths, pl.UInt32) - len("}\n")
    return task.wanted.rows.select(POSITION, pl.lit(task.file, pl.UInt32).alias(FILE), offsets, up_to_brace)


def with_tables_as_json(plan: Plan, engine: Engine, scratch: str) -> Plan:
    """A plan for the same records, all of which lie in JSON Lines files."""
    plan = plan.part(plan.rows)
    if not plan.tables:
        return plan
    groups = [group for footer in row_groups.read_footers(plan, engine).values() for group in footer.row_groups]
    positions = plan.rows[FILE].is_in(list(plan.tables)).arg_true()
    parts = row_groups.in_file_order(row_groups.with_row_groups(plan.rows[positions], groups), groups)
    tasks = [
        _Conversion(wanted, plan.adds_columns, number, f"{scratch}/json-{number}")
        for number, wanted in enumerate(parts, max(plan.paths) + 1)
    ]
    rows = plan.rows
    for moved in pl.concat(engine.map(_convert, tasks)).sort(POSITION).drop(POSITION):
        column = rows.get_column(moved.name, default=moved.clear(rows.height))
        rows = rows.with_columns(column.clone().scatter(positions, moved))
    paths = {**plan.paths, **{task.file: task.path for task in tasks}}
    return replace(plan, paths=paths, tables=frozenset()).part(rows)
