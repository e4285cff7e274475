"""Reading Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from pipeline.errors import Refused


def scan(path: str | list[str], **options: Any) -> pl.LazyFrame:
    """Parquet files whose paths are taken literally: neither as patterns, nor as the source of columns."""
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
