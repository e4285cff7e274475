"""CSV and TSV files become Parquet, which the rest of the job reads like any other."""

from collections.abc import Iterable
from itertools import chain, islice

import polars as pl
import pyarrow.parquet as pq

from pipeline import storage
from pipeline.sources.csv.column_types import ColumnTypes
from pipeline.sources.csv.rows import rows_of
from pipeline.sources.files import InputFile
from pipeline.sources.request import Request

_CHUNKS_THAT_SUGGEST_TYPES = 2


def _write(frames: Iterable[pl.DataFrame], types: ColumnTypes, target: str) -> bool:
    """Stops and returns False if a frame changes a column's type."""
    forms = types.forms()
    schema = types.apply(pl.DataFrame(schema=dict.fromkeys(forms, pl.String))).to_arrow().schema
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with storage.open_write(target) as out, pq.ParquetWriter(out, schema, **options) as writer:
        for text in frames:
            if types.forms() != forms:
                return False
            writer.write_table(types.apply(text).to_arrow())
    return True


def to_parquet(file: InputFile, request: Request, target: str) -> dict[int, str]:
    """Write a CSV file's records to `target`, typed. Returns why each unreadable one is, by position.

    A column's type is known only once all its values have been seen. If the first ones mislead, it is read again.
    """
    with rows_of(file, request) as rows:
        types = ColumnTypes(file.source, rows.header, request)
        frames = map(types.observe, rows.frames())
        first = list(islice(frames, _CHUNKS_THAT_SUGGEST_TYPES))
        if not first:
            with storage.open_write(target) as out:
                pl.DataFrame(schema={"reward": pl.Null}).write_parquet(out)
            return {}
        if _write(chain(first, frames), types, target):
            return rows.details
        for _ in frames:  # Observe the rest.
            pass
    with rows_of(file, request) as again:
        _write(again.frames(), types, target)
    return rows.details
