"""Reading rows of Parquet files in a plan's order, in chunks of bounded size.

Where a chunk's rows come from a few row groups, these are decoded once and kept while they are needed. Where they
come from all over the input, each row group's rows are first sorted into a scratch file by the chunk that wants them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Protocol

import polars as pl

from pipeline import storage
from pipeline.engines.protocol import Engine
from pipeline.runs.payload import row_groups
from pipeline.runs.payload.plan import FOLDER, Plan
from pipeline.runs.payload.row_groups import POSITION, ROW_GROUP, Footer, WantedRows
from pipeline.sources.field_types import FieldTypes
from pipeline.sources.folder_fields import add_to_table
from pipeline.sources.parquet_files import RowGroup
from pipeline.sources.tasks import ROW
from pipeline.vocabulary import ADDED_COLUMNS, prefix_added_names

_CHUNK = "@chunk"
# What the plan and the added columns take for each row.
_BYTES_PER_ROW = 40


class TableChunk(NamedTuple):
    """Consecutive records of a plan, with the fields that it adds."""

    # Its place among the plan's chunks.
    number: int
    plan: Plan
    table: pl.DataFrame


class ChunkReader(Protocol):
    """Some consecutive chunks, for one task to read."""

    def chunks(self) -> Iterator[TableChunk]:
        """Read them, in order."""


def common_types(plan: Plan, footers: Mapping[str, Footer]) -> FieldTypes:
    """The types that hold all of a plan's tables."""
    types = FieldTypes(plan.mapped_columns)
    for footer in footers.values():
        types.observe_schema(footer.schema)
    return types


def with_added_fields(table: pl.DataFrame, plan: Plan) -> pl.DataFrame:
    """A plan's rows with the folder fields that they lack, and with its added columns."""
    if FOLDER in plan.rows:
        table = add_to_table(table, plan.folder_fields, plan.rows[FOLDER])
    if not plan.adds_columns:
        return table
    renamed = table.rename(dict(zip(table.columns, prefix_added_names(table.columns), strict=True)))
    return renamed.hstack(plan.rows.select(ADDED_COLUMNS))


@dataclass(frozen=True)
class _FromRowGroups:
    first_number: int
    plans: Sequence[Plan]
    groups: Mapping[int, RowGroup]
    types: FieldTypes

    def _decode(self, number: int) -> pl.DataFrame:
        group = self.groups[number]
        return self.types.conform(row_groups.read_rows(group.path, group.first_row, group.rows))

    def chunks(self) -> Iterator[TableChunk]:
        decoded: dict[int, pl.DataFrame] = {}
        for chunk_number, plan in enumerate(self.plans, self.first_number):
            needed = plan.rows[ROW_GROUP].unique().sort()
            # In two steps, so that what is no longer needed is freed before more is decoded.
            decoded = {number: decoded[number] for number in needed if number in decoded}
            decoded = {number: decoded[number] if number in decoded else self._decode(number) for number in needed}
            heights = pl.Series([self.groups[number].rows for number in needed])
            first_rows = pl.Series([self.groups[number].first_row for number in needed])
            # For each row group, how far its rows move between its file and the row groups end to end.
            shifts = heights.cum_sum() - heights - first_rows
            positions = plan.rows[ROW] + shifts.gather(needed.search_sorted(plan.rows[ROW_GROUP]))
            # Picking rows from one piece is so much faster that it pays for joining the pieces.
            table = pl.concat(decoded.values(), rechunk=True)[positions]
            yield TableChunk(chunk_number, plan, with_added_fields(table, plan))


class _Piece(NamedTuple):
    """Some of a chunk's rows, as Arrow in a scratch file."""

    chunk: int
    path: str
    offset: int
    length: int

    def read(self) -> pl.DataFrame:
        with storage.open_read(self.path) as file:
            file.seek(self.offset)
            return pl.read_ipc_stream(file.read(self.length))


@dataclass(frozen=True)
class _FromPieces:
    number: int
    plan: Plan
    pieces: list[_Piece]

    def chunks(self) -> Iterator[TableChunk]:
        table = pl.concat(piece.read() for piece in self.pieces).sort(POSITION).drop(POSITION)
        yield TableChunk(self.number, self.plan, with_added_fields(table, self.plan))


class _SortingTask(NamedTuple):
    wanted: WantedRows
    types: FieldTypes
    # The POSITION at which each chunk ends.
    chunk_ends: pl.Series
    path: str


def _sort_by_chunk(task: _SortingTask) -> list[_Piece]:
    pieces = []
    offset = 0
    with storage.open_write(task.path) as file:
        for table, positions in row_groups.read_wanted(task.wanted):
            chunks = task.chunk_ends.search_sorted(positions, side="right").alias(_CHUNK)
            marked = task.types.conform(table).with_columns(positions, chunks)
            for (chunk,), rows in marked.partition_by(_CHUNK, as_dict=True, include_key=False).items():
                length = file.write(rows.write_ipc_stream(None).getbuffer())
                pieces.append(_Piece(chunk, task.path, offset, length))
                offset += length
    return pieces


class TableReading:
    """How a plan whose files are all tables is read. Every chunk has the one schema that holds all those files."""

    def __init__(self, plan: Plan, footers: Mapping[str, Footer]) -> None:
        self.row_groups = [group for footer in footers.values() for group in footer.row_groups]
        self.types = common_types(plan, footers)
        self._plan = replace(plan, rows=row_groups.with_row_groups(plan.rows, self.row_groups))
        row_sizes = pl.Series([group.size // group.rows + _BYTES_PER_ROW for group in self.row_groups])
        self.chunk_plans = self._plan.cut(row_sizes.gather(self._plan.rows[ROW_GROUP]), row_groups.CHUNK_BYTES)
        self._needs = [set(chunk.rows[ROW_GROUP].unique()) for chunk in self.chunk_plans]

    def _size(self, numbers: set[int]) -> int:
        return sum(self.row_groups[number].size for number in numbers)

    def _rows_lie_together(self) -> bool:
        """Whether reading row groups as each chunk needs them holds little at a time, and decodes little twice."""
        most_held = max(map(self._size, self._needs))
        decoded = sum(self._size(need - before) for before, need in pairwise([set(), *self._needs]))
        return most_held <= 5 * row_groups.CHUNK_BYTES and decoded <= 2 * self._size(set().union(*self._needs))

    def _direct_reader(self, start: int, end: int) -> ChunkReader:
        groups = {number: self.row_groups[number] for need in self._needs[start:end] for number in need}
        return _FromRowGroups(start, self.chunk_plans[start:end], groups, self.types)

    def _sorted_readers(self, engine: Engine, scratch: str) -> list[ChunkReader]:
        chunk_ends = pl.Series([chunk.rows.height for chunk in self.chunk_plans], dtype=pl.UInt32).cum_sum()
        tasks = [
            _SortingTask(wanted, self.types, chunk_ends, f"{scratch}/sorted-{number}")
            for number, wanted in enumerate(row_groups.in_file_order(self._plan.rows, self.row_groups))
        ]
        readers = [_FromPieces(number, chunk, []) for number, chunk in enumerate(self.chunk_plans)]
        for pieces in engine.map(_sort_by_chunk, tasks):
            for piece in pieces:
                readers[piece.chunk].pieces.append(piece)
        return list(readers)

    def readers(self, engine: Engine, scratch: str, chunks_per_reader: int) -> list[ChunkReader]:
        """Readers for all the chunks, in order. Scattered rows are sorted into `scratch` first."""
        if not self._rows_lie_together():
            return self._sorted_readers(engine, scratch)
        starts = range(0, len(self.chunk_plans), chunks_per_reader)
        return [self._direct_reader(start, start + chunks_per_reader) for start in starts]
