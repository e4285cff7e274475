"""Admitted table rows as spooled JSON lines, which are then copied like any others."""

from io import BytesIO
from itertools import accumulate

import polars as pl

from pipeline import storage
from pipeline.engines.local import Engine
from pipeline.runs.payload.row_groups import POSITION, RowGroup, admitted_rows
from pipeline.runs.payload.shards import BLOB
from pipeline.runs.payload.tables import by_input, locate
from pipeline.sources.tasks import LENGTH, OFFSET
from pipeline.values import as_json
from pipeline.vocabulary import make_room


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


def _spool(task: tuple[list[RowGroup], pl.DataFrame, int, str]) -> pl.DataFrame:
    groups, wanted, blob, path = task
    lengths: list[int] = []
    with storage.open_write(path) as spool:
        for rows, _ in admitted_rows(groups, wanted):
            lines = _json_lines(rows.rename(dict(zip(rows.columns, make_room(rows.columns), strict=True))))
            lengths += map(len, lines)
            spool.write(lines.getbuffer())
    offsets = pl.Series(OFFSET, accumulate(lengths[:-1], initial=0), pl.Int64)
    to_brace = pl.Series(LENGTH, lengths, pl.UInt32) - len("}\n")
    return wanted.select(POSITION, pl.lit(blob, pl.UInt32).alias(BLOB), offsets, to_brace)


def respool(
    plan: pl.DataFrame, blobs: dict[int, str], tables: dict[int, str], engine: Engine, scratch: str
) -> pl.DataFrame:
    """The plan, with rows of `tables` pointing at new spools. Adds those to `blobs`."""
    positions = plan[BLOB].is_in(list(tables)).arg_true()
    located, groups, _ = locate(plan[positions], tables, engine)
    shares = enumerate(by_input(located, groups), max(blobs) + 1)
    tasks = [(*share, blob, f"{scratch}/json-{blob}") for blob, share in shares]
    blobs.update((blob, path) for _, _, blob, path in tasks)
    moved = pl.concat(engine.map(_spool, tasks)).sort(POSITION).drop(POSITION)
    unset = {column.name: column.clear(plan.height) for column in moved}
    return plan.with_columns(
        plan.get_column(c.name, default=unset[c.name]).clone().scatter(positions, c) for c in moved
    )
