"""What the first pass reads of Parquet files through PyArrow: their footers, and their payload a little at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.errors import Refused
from pipeline.sources.arrow_types import supported_schema, to_polars, with_supported_types

_BATCH_BYTES = 16 << 20
# Polars decodes fixed-length values, such as decimals, in no other encodings.
_PLAIN_ENCODINGS = frozenset({"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"})


def _has_unsupported_encodings(footer: Any) -> bool:
    fixed_length = [
        number
        for number in range(footer.num_columns)
        if footer.schema.column(number).physical_type == "FIXED_LEN_BYTE_ARRAY"
    ]
    chunks = (footer.row_group(group).column(n) for n in fixed_length for group in range(footer.num_row_groups))
    return not all(_PLAIN_ENCODINGS.issuperset(chunk.encodings) for chunk in chunks)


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
    return supported_schema(schema) == schema and not _has_unsupported_encodings(footer)


def _record_batches(path: str, columns: Sequence[str] | None) -> Iterator[Any]:
    with storage.open_raw(path) as file:
        reader = pq.ParquetFile(file, buffer_size=storage.BUFFER, pre_buffer=False)
        for number in range(reader.num_row_groups):
            group = reader.metadata.row_group(number)
            # Dictionaries and run lengths make a column far smaller on disk than decoded.
            values = sum(group.column(column).num_values for column in range(group.num_columns))
            rows = group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 4 * values, 1)
            yield from reader.iter_batches(max(rows, 1), [number], columns, use_threads=False)


def frames(path: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Some columns of a file, in parts of a few megabytes however large its row groups are."""
    return map(to_polars, _record_batches(path, columns))


def rewrite_for_polars(path: str, target: str) -> None:
    """Copy a file's rows, in types and encodings that Polars has."""
    with storage.open_raw(path) as file:
        schema = supported_schema(pq.read_schema(file))
    with storage.open_write(target) as out, pq.ParquetWriter(out, schema, compression="none") as writer:
        for batch in _record_batches(path, None):
            writer.write(with_supported_types(batch))
