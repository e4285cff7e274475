"""The row groups of Parquet files, and reading wanted rows out of them a little at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import polars as pl

from pipeline.engines.protocol import Engine
from pipeline.runs.payload.plan import FILE, Plan
from pipeline.sources import parquet
from pipeline.sources.parquet_files import RowGroup, record_batches, row_groups_of
from pipeline.sources.tasks import ROW

# A row's place in its plan.
POSITION = "@position"
# The number of the row group that holds a row, among those of all the plan's files.
ROW_GROUP = "@row_group"
# About how much of a table is held in memory at a time.
CHUNK_BYTES = 48 << 20
_ROWS_READ_TOGETHER = 1024


class Footer(NamedTuple):
    """What a Parquet file says of itself."""

    schema: pl.Schema
    row_groups: list[RowGroup]


class WantedRows(NamedTuple):
    """A few row groups of one file, and the rows that are wanted from them."""

    row_groups: list[RowGroup]
    # ROW and POSITION, sorted by ROW.
    rows: pl.DataFrame


def _read_footer(numbered_path: tuple[int, str]) -> Footer:
    file_number, path = numbered_path
    with parquet.reading(path):
        return Footer(parquet.scan(path).collect_schema(), row_groups_of(path, file_number))


def read_footers(plan: Plan, engine: Engine) -> dict[str, Footer]:
    """The footers of a plan's tables by path, in the order of their numbers."""
    paths = {number: plan.paths[number] for number in sorted(plan.tables)}
    return dict(zip(paths.values(), engine.map(_read_footer, list(paths.items())), strict=True))


def with_row_groups(rows: pl.DataFrame, row_groups: list[RowGroup]) -> pl.DataFrame:
    """Rows of a plan, each with its ROW_GROUP."""
    # A file's number and a row's make one sortable number.
    starts = pl.Series([group.file * 2**32 + group.first_row for group in row_groups], dtype=pl.Int64)
    place = pl.col(FILE).cast(pl.Int64) * 2**32 + pl.col(ROW)
    return rows.with_columns((pl.lit(starts).search_sorted(place, side="right") - 1).alias(ROW_GROUP))


def in_file_order(rows: pl.DataFrame, row_groups: list[RowGroup]) -> list[WantedRows]:
    """Rows that have a ROW_GROUP, sorted by where they lie and cut into parts for one task each."""
    wanted = rows.select(ROW_GROUP, ROW).with_row_index(POSITION).sort(ROW_GROUP, ROW)
    parts: list[list[RowGroup]] = []
    first_numbers = []
    size = 0
    for number in wanted[ROW_GROUP].unique(maintain_order=True):
        group = row_groups[number]
        size += group.size
        if not parts or size > 8 * CHUNK_BYTES or group.file != parts[-1][0].file:
            parts.append([])
            first_numbers.append(number)
            size = group.size
        parts[-1].append(group)
    starts = wanted[ROW_GROUP].search_sorted(pl.Series(first_numbers, dtype=pl.UInt32))
    edges = pairwise([*starts, wanted.height])
    return [WantedRows(part, wanted[start:end]) for part, (start, end) in zip(parts, edges, strict=True)]


def read_rows(path: str, first_row: int, count: int) -> pl.DataFrame:
    """Consecutive rows of a Parquet file."""
    with parquet.reading(path):
        return parquet.scan(path).slice(first_row, count).collect()


def read_few(path: str, rows: Sequence[int]) -> pl.DataFrame:
    """A few rows of a Parquet file, given in ascending order. Only what lies around them is decoded."""
    neighbours = [list(near) for _, near in groupby(rows, key=lambda row: row // _ROWS_READ_TOGETHER)]
    with parquet.reading(path):
        table = parquet.scan(path)
        slices = pl.collect_all(table.slice(near[0], near[-1] - near[0] + 1) for near in neighbours)
    return pl.concat(part[[row - near[0] for row in near]] for part, near in zip(slices, neighbours, strict=True))


def _pieces(group: RowGroup) -> Iterator[pl.DataFrame]:
    if group.size <= 2 * CHUNK_BYTES:
        yield read_rows(group.path, group.first_row, group.rows)
        return
    with parquet.reading(group.path):
        yield from map(pl.DataFrame, record_batches(group, CHUNK_BYTES))


def read_wanted(wanted: WantedRows) -> Iterator[tuple[pl.DataFrame, pl.Series]]:
    """The wanted rows in file order, a piece at a time, each piece with its rows' POSITION."""
    for group in wanted.row_groups:
        first_row = group.first_row
        for piece in _pieces(group):
            edges = pl.Series([first_row, first_row + piece.height], dtype=pl.UInt32)
            start, end = wanted.rows[ROW].search_sorted(edges)
            if end > start:
                here = wanted.rows[start:end]
                yield piece[here[ROW] - first_row], here[POSITION]
            first_row += piece.height
