"""The deciding columns of a Parquet file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from pipeline.errors import Refused
from pipeline.sources import raw
from pipeline.sources.request import Request


def scan(path: str | list[str], **options: Any) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False, credential_provider=None, **options)


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Turn a Parquet library's complaint about a file into a refusal that names it."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError, OSError) as error:
        if isinstance(error, Refused) or getattr(error, "errno", None):
            raise
        cause = str(error).splitlines()[0]
        raise Refused(
            f"{source} is cut off, damaged or not Parquet ({cause}). Copy it again, or move it out of the input."
        ) from None


def read_parquet(path: str, source: str, request: Request) -> pl.DataFrame:
    with reading(source):
        table = scan(path)
        wanted = raw.top_level(request, table.collect_schema().names())
        narrow = table.select(*wanted, pl.int_range(1, pl.len() + 1, dtype=pl.UInt32).alias("@row")).collect()
    return pl.DataFrame({"row": narrow["@row"], **raw.from_table(narrow, request)})
