"""What takes PyArrow to read of a Parquet file: its footer, large row groups, and types that Polars lacks."""

import re
from base64 import b64decode
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.errors import Refused
from pipeline.sources import parquet
from pipeline.sources.arrow_types import supported_schema, with_supported_types

_PART_BYTES = 32 << 20
# Polars decodes fixed-length values, such as decimals, in no other encodings.
_PLAIN_ENCODINGS = frozenset({"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"})
# Parquet's own types that Polars refuses, and that PyArrow reads as the bytes or struct they are stored in. PyArrow
# shows a struct's type only in the schema's text.
_ONLY_AS_STORED = re.compile(r" \((Interval|Variant|Geometry|Geography|Undefined)\b")


class RowGroup(NamedTuple):
    """One row group of a Parquet file."""

    # The file's number, where several are read together.
    file: int
    path: str
    # Its place in its file.
    number: int
    first_row: int
    rows: int
    # In memory, roughly.
    size: int
    # On disk, of its columns that zstd compressed.
    zstd_size: int


def _has_unsupported_encodings(footer: Any) -> bool:
    fixed_length = [
        number
        for number in range(footer.num_columns)
        if footer.schema.column(number).physical_type == "FIXED_LEN_BYTE_ARRAY"
    ]
    chunks = (footer.row_group(group).column(n) for n in fixed_length for group in range(footer.num_row_groups))
    return not all(_PLAIN_ENCODINGS.issuperset(chunk.encodings) for chunk in chunks)


def _declares_unsupported_types(footer: Any) -> bool:
    """Polars goes by the writer's Arrow schema, also where PyArrow doesn't, as for the zone of an INT96 time."""
    stored = (footer.metadata or {}).get(b"ARROW:schema")
    if stored is None:
        return False
    schema = pa.ipc.read_schema(pa.py_buffer(b64decode(stored)))
    return bool(supported_schema(schema) != schema)


def polars_can_read(path: str, source: str) -> bool:
    """Whether Polars has all of a file's types and encodings. It would panic at some others, and print that it did."""
    with storage.open_raw(path) as file:
        footer = pq.read_metadata(file)
    schema = footer.schema.to_arrow_schema()
    for name, count in Counter(schema.names).items():
        if count > 1:
            raise Refused(f"{source} has {count} columns named {name}. Rename or remove all but one.")
    if "//" in path.removeprefix("s3://") and storage.is_remote(path):  # Polars' own S3 client can't ask for it.
        return False
    if _ONLY_AS_STORED.search(str(footer.schema)):
        return False
    if _declares_unsupported_types(footer) or _has_unsupported_encodings(footer):
        return False
    return bool(supported_schema(schema) == schema)


def _size_in_memory(column: Any) -> int:
    """Dictionaries and run lengths make a column far smaller on disk than decoded."""
    bytes_a_value = 16 if column.physical_type == "BYTE_ARRAY" else 4
    return int(max(column.total_uncompressed_size, column.num_values * bytes_a_value))


def row_groups_of(path: str, file_number: int = 0) -> list[RowGroup]:
    """A file's row groups, but for empty ones."""
    with storage.open_raw(path) as file:
        footer = pq.read_metadata(file)
    row_groups = []
    first_row = 0
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        columns = [group.column(column) for column in range(group.num_columns)]
        size = sum(map(_size_in_memory, columns))
        zstd_size = sum(column.total_compressed_size for column in columns if column.compression == "ZSTD")
        if group.num_rows:
            row_groups.append(RowGroup(file_number, path, number, first_row, group.num_rows, size, zstd_size))
        first_row += group.num_rows
    return row_groups


def record_batches(group: RowGroup, most_bytes: int, columns: Sequence[str] | None = None) -> Iterator[Any]:
    """A row group as Arrow, about `most_bytes` at a time. Polars is faster, but would hold all of it."""
    rows = max(group.rows * most_bytes // max(group.size, 1), 1)
    with storage.open_raw(group.path) as file:
        reader = pq.ParquetFile(file, buffer_size=storage.BUFFER, pre_buffer=False)
        yield from reader.iter_batches(rows, [group.number], columns, use_threads=False)


def frames(path: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Some columns of a file, in parts of bounded size however small or large its row groups are."""
    groups = deque(row_groups_of(path))
    while groups:
        first = groups.popleft()
        if first.size > 2 * _PART_BYTES:
            yield from map(pl.DataFrame, record_batches(first, _PART_BYTES, columns))
            continue
        rows = first.rows
        size = first.size
        while groups and size + groups[0].size <= _PART_BYTES:
            rows += groups[0].rows
            size += groups.popleft().size
        yield parquet.scan(path).slice(first.first_row, rows).select(pl.selectors.by_name(columns)).collect()


def rewrite_for_polars(path: str, target: str) -> None:
    """Copy a file's rows, in types and encodings that Polars has."""
    with storage.open_raw(path) as file:
        schema = supported_schema(pq.read_schema(file))
    with storage.open_write(target) as out, pq.ParquetWriter(out, schema, compression="none") as writer:
        for group in row_groups_of(path):
            for batch in record_batches(group, _PART_BYTES):
                writer.write(with_supported_types(batch))
