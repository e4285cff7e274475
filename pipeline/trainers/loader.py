"""Reading a run's admitted records a batch at a time: from `admitted/`, or from the input if the run has no copy."""

import os
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, groupby
from typing import NamedTuple

import polars as pl

from pipeline import storage
from pipeline.errors import FailureLimitExceeded, Refused
from pipeline.forks import refuse_forked_child
from pipeline.runs.decisions import scan_decisions
from pipeline.runs.folder import RunFolder, damage_in
from pipeline.sources import parquet
from pipeline.sources.field_types import FieldTypes
from pipeline.trainers.records import BatchRecords
from pipeline.trainers.records.json_lines import JsonRecords, field_types_of
from pipeline.trainers.records.tables import TableRecords
from pipeline.vocabulary import ADDED_COLUMNS

_JSON_CHUNK_BYTES = 4 << 20


class LoadedBatch(NamedTuple):
    """A whole batch as it was read."""

    batch_id: int
    records: BatchRecords


class _Table(NamedTuple):
    rows: pl.DataFrame
    json_text_fields: tuple[str, ...]


# Some admitted records in batch order. A batch may span several chunks.
_Chunk = list[bytes] | _Table


@dataclass(frozen=True)
class _Parts:
    """The run folders that are being read: one, or several of a series. `identity` tells them from all others."""

    folders: tuple[RunFolder, ...] = field(compare=False)
    identity: tuple[str, ...]


def load_batches(run: RunFolder, start: int = 0) -> Iterator[LoadedBatch]:
    """Each batch from `start` on. A run that tripped, or that has no records to give, is refused at once."""
    manifest = run.manifest
    if manifest.status == "failure_limit_exceeded":
        raise FailureLimitExceeded(f"{run.path}: {manifest.describe()}")
    if manifest.status == "ready" and not manifest.payload and not manifest.inputs:
        raise Refused(f"{run.path} was written by a Gate, whose records went straight to the trainer. It keeps none.")
    folders = []
    batches_so_far = 0
    for part in run.parts:
        if part.manifest.status == "ready":
            batches_so_far += part.manifest.batches
            if batches_so_far > start:
                folders.append(part)
    identity = tuple(f"{part.path} {part.manifest.key} {part.manifest.payload}" for part in folders)
    return _InOneProcess(_batches(_Parts(tuple(folders), identity), start))


class _InOneProcess(Iterator[LoadedBatch]):
    """Batches that only the process which took the first may go on with.

    The refusal comes from outside the generator, whose clean-up would delete the scratch files of a child's parent.
    """

    def __init__(self, batches: Iterator[LoadedBatch]) -> None:
        self._batches = batches
        self._process: int | None = None

    def __next__(self) -> LoadedBatch:
        refuse_forked_child(started_in=self._process)
        self._process = os.getpid()
        return next(self._batches)


def _batches(parts: _Parts, start: int) -> Iterator[LoadedBatch]:
    for part in parts.folders:
        with damage_in([part], ValueError, pl.exceptions.PolarsError), closing(_chunks(part, start)) as chunks:
            pieces = (piece for chunk in chunks for piece in _by_batch(chunk) if piece.batch_id >= start)
            for batch_id, its_pieces in groupby(pieces, key=lambda piece: piece.batch_id):
                yield LoadedBatch(batch_id, _joined([piece.chunk for piece in its_pieces], parts))


class _Piece(NamedTuple):
    batch_id: int
    chunk: _Chunk


def _batch_id_of(line: bytes) -> int:
    # `batch_id` ends each line, so it is found without parsing.
    return int(line[line.rindex(b":") + 1 : line.rindex(b"}")])


def _by_batch(chunk: _Chunk) -> Iterator[_Piece]:
    if isinstance(chunk, list):
        for batch_id, lines in groupby(chunk, key=_batch_id_of):
            yield _Piece(batch_id, list(lines))
        return
    offset = 0
    for length, batch_id in chunk.rows["batch_id"].rle().struct.unnest().iter_rows():
        yield _Piece(batch_id, chunk._replace(rows=chunk.rows.slice(offset, length)))
        offset += length


def _joined(chunks: list[_Chunk], parts: _Parts) -> BatchRecords:
    tables = [chunk for chunk in chunks if isinstance(chunk, _Table)]
    if tables:
        return TableRecords(pl.concat(table.rows for table in tables), tables[0].json_text_fields)
    lines = list(chain.from_iterable(chunk for chunk in chunks if isinstance(chunk, list)))
    return JsonRecords(lines, partial(_field_types, parts))


@lru_cache(maxsize=8)
def _field_types(parts: _Parts) -> FieldTypes:
    """The types that hold for every batch. Finding them takes a pass over the run, so it waits until one is needed."""
    columns = parts.folders[0].manifest.settings.input.columns
    chunks = chain.from_iterable(_chunks(part, start=0) for part in parts.folders)
    with damage_in(parts.folders, ValueError):
        return field_types_of((chunk for chunk in chunks if isinstance(chunk, list)), columns)


def _chunks(part: RunFolder, start: int) -> Generator[_Chunk, None, None]:
    """The part's admitted records from batch `start` on, and perhaps some before it."""
    payload = part.manifest.payload
    if payload is None:
        yield from _read_ahead(_from_input(part, start))
        return
    files = [file for file in part.manifest.files.admitted if file.last_batch is None or file.last_batch >= start]
    paths = [part.checked_path("admitted", file) for file in files]
    if payload.format == "parquet":
        json_text_fields = tuple(payload.json_text_fields)
        yield from _read_ahead(_Table(parquet.scan(path).collect(), json_text_fields) for path in paths)
        return
    for path in paths:
        with storage.open_read(path) as file:
            while lines := file.readlines(_JSON_CHUNK_BYTES):
                yield lines


def _from_input(part: RunFolder, start: int) -> Generator[_Chunk, None, None]:
    # Only a run without a copy needs the readers of every input format.
    from pipeline.runs.payload.plan import in_batch_order
    from pipeline.runs.records import LOCATION_COLUMNS, RecordReader

    with RecordReader(part) as reader:
        wanted = scan_decisions(part).filter(pl.col("batch_id") >= start)
        rows = in_batch_order(wanted.select(*LOCATION_COLUMNS, *ADDED_COLUMNS).collect())
        json_text_fields = tuple(reader.json_text_fields())
        for chunk in reader.stream(rows, added=True):
            yield chunk if isinstance(chunk, list) else _Table(chunk, json_text_fields)


def _read_ahead(chunks: Generator[_Chunk, None, None]) -> Iterator[_Chunk]:
    """The same chunks, with the next one read by another thread while this one is in use."""
    with closing(chunks), ThreadPoolExecutor(1) as reader:
        upcoming = reader.submit(next, chunks, None)
        while (chunk := upcoming.result()) is not None:
            upcoming = reader.submit(next, chunks, None)
            yield chunk
