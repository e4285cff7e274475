"""Reading a run's `admitted/` files back, a batch at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import polars as pl

from pipeline import storage
from pipeline.errors import FailureLimitExceeded, Refused
from pipeline.runs.manifest import RunFolder, damage_in
from pipeline.sources import parquet
from pipeline.sources.json.text import parse
from pipeline.sources.shapes import Shapes
from pipeline.trainers.json_frames import json_frame
from pipeline.wording import describe_outcome


def require_payload(run: RunFolder) -> None:
    if run.manifest["status"] == "failure_limit_exceeded":
        raise FailureLimitExceeded(f"{run.path}: {describe_outcome(run.manifest)}")
    if run.manifest["status"] == "ready" and not run.manifest["payload"]:
        remedy = (
            f"Write it with: admit export {run.path} --to batches" if run.manifest["inputs"] else "A Gate keeps none."
        )
        raise Refused(f"{run.path} has decisions but no payload. {remedy}")


def _paths(run: RunFolder, start: int) -> list[str]:
    files = zip(run.files("admitted"), run.manifest["files"]["admitted"], strict=True)
    return [path for path, file in files if file["last_batch"] >= start]


def _json_batches(paths: list[str], start: int) -> Iterator[list[bytes]]:
    def lines() -> Iterator[bytes]:
        for path in paths:
            with storage.open_read(path) as file:
                yield from file

    # `batch_id` ends each line, so earlier batches are skipped unparsed.
    for batch_id, batch in groupby(lines(), key=lambda line: int(line[line.rindex(b":") + 1 : -2])):
        if batch_id >= start:
            yield list(batch)


def _parquet_batches(paths: list[str], start: int) -> Iterator[pl.DataFrame]:
    def pieces() -> Iterator[pl.DataFrame]:
        # The next file is decoded while this one's batches are in use.
        with ThreadPoolExecutor(1) as reader:
            reads = (reader.submit(parquet.scan(path).collect) for path in paths)
            upcoming = next(reads, None)
            while upcoming is not None:
                table, upcoming, offset = upcoming.result(), next(reads, None), 0
                for length in table["batch_id"].rle().struct.field("len"):
                    yield table.slice(offset, length)
                    offset += length

    for batch_id, batch in groupby(pieces(), key=lambda piece: piece["batch_id"][0]):
        if batch_id >= start:
            yield pl.concat(batch)


def frames(run: RunFolder, start: int) -> Iterator[pl.DataFrame]:
    with damage_in([run], ValueError, pl.exceptions.PolarsError):
        if (paths := _paths(run, start)) and paths[0].endswith(".parquet"):
            yield from _parquet_batches(paths, start)
            return
        # A field's type can only widen from one batch to the next.
        shapes = Shapes(exact=False)
        yield from (json_frame(lines, shapes) for lines in _json_batches(paths, start))


def records(run: RunFolder) -> Iterator[dict[str, Any]]:
    """Every admitted record as a dict, in batch order."""
    with damage_in([run], ValueError, pl.exceptions.PolarsError):
        if (paths := _paths(run, 0)) and paths[0].endswith(".parquet"):
            for frame in _parquet_batches(paths, 0):
                yield from frame.iter_rows(named=True)
        else:
            for batch in _json_batches(paths, 0):
                yield from map(parse, batch)
