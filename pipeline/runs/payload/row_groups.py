"""The row groups of Parquet inputs, and reading admitted rows out of them a little at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import polars as pl
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.sources import parquet
from pipeline.sources.tasks import ROW

# A row's place in the output.
POSITION = "@position"
HELD = 48 << 20


class RowGroup(NamedTuple):
    blob: int
    path: str
    number: int
    first_row: int
    rows: int
    # In memory, roughly.
    size: int
    # What zstd made of it, as a share of its size before; 0 for any other codec.
    zstd_ratio: float


def describe(blob: tuple[int, str]) -> tuple[pl.Schema, list[RowGroup]]:
    number, path = blob
    with parquet.reading(path), storage.open_raw(path) as file:
        footer, schema = pq.read_metadata(file), parquet.scan(path).collect_schema()
    groups, first_row = [], 0
    for index in range(footer.num_row_groups):
        group = footer.row_group(index)
        columns = [group.column(column) for column in range(group.num_columns)]
        # Dictionaries and run lengths make a column far smaller on disk than decoded.
        size = sum(
            max(c.total_uncompressed_size, c.num_values * (16 if c.physical_type == "BYTE_ARRAY" else 4))
            for c in columns
        )
        packed = sum(column.total_compressed_size for column in columns if column.compression == "ZSTD")
        if group.num_rows:
            groups.append(RowGroup(number, path, index, first_row, group.num_rows, size, packed / max(size, 1)))
        first_row += group.num_rows
    return schema, groups


def load(group: RowGroup) -> pl.DataFrame:
    with parquet.reading(group.path):
        return parquet.scan(group.path).slice(group.first_row, group.rows).collect()


def _pieces(group: RowGroup) -> Iterator[pl.DataFrame]:
    if group.size <= 2 * HELD:
        yield load(group)
        return
    # Polars would hold the whole row group; PyArrow can stream one.
    with parquet.reading(group.path), storage.open_raw(group.path) as file:
        reader = pq.ParquetFile(file, buffer_size=storage.BUFFER, pre_buffer=False)
        for batch in reader.iter_batches(max(group.rows * HELD // group.size, 1), [group.number], use_threads=False):
            yield pl.DataFrame(batch)


def admitted_rows(groups: list[RowGroup], wanted: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Rows of one blob in file order, each piece with its slice of `wanted`, which is sorted by ROW."""
    for group in groups:
        first_row = group.first_row
        for piece in _pieces(group):
            start, end = wanted[ROW].search_sorted(pl.Series([first_row, first_row + piece.height], dtype=pl.UInt32))
            if end > start:
                here = wanted.slice(start, end - start)
                yield piece[here[ROW] - first_row], here
            first_row += piece.height
