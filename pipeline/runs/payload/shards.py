"""Cutting the admitted records into files, and describing a written one."""

from itertools import pairwise

import polars as pl

from pipeline import storage
from pipeline.runs.manifest import StoredFile

# The number of the file, or of the spool, that a record is copied from.
BLOB = "@blob"


def cut(plan: pl.DataFrame, sizes: pl.Series, limit: int) -> list[pl.DataFrame]:
    """Consecutive slices whose sizes add up to about `limit` each."""
    ends = sizes.cast(pl.Int64).cum_sum()
    inner = ends.search_sorted(pl.int_range(limit, ends[-1], limit, eager=True), side="right")
    return [plan.slice(start, end - start) for start, end in pairwise([0, *inner, plan.height]) if end > start]


def written(path: str, plan: pl.DataFrame) -> StoredFile:
    return StoredFile(
        name=path.rpartition("/")[2],
        records=plan.height,
        bytes=storage.stat(path).size,
        first_batch=plan["batch_id"][0],
        last_batch=plan["batch_id"][-1],
    )
