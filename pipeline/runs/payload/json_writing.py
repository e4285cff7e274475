"""Writing a file of `admitted/` as JSON Lines. Records are copied byte for byte, by the fastest of three ways."""

import mmap
from typing import IO

import polars as pl

from pipeline import storage
from pipeline.runs.manifest import StoredFile
from pipeline.runs.payload.json_reading import Chunk, read_chunks
from pipeline.runs.payload.json_splicing import folder_members, line_pieces, positions_to_check
from pipeline.runs.payload.plan import FILE, FOLDER, OutputFile, Plan
from pipeline.sources.tasks import LENGTH, OFFSET
from pipeline.vocabulary import ADDED_COLUMNS

# Records of fewer bytes are cheaper to copy than to point at.
_SHORT = 1024
# Each map holds a file open.
_MOST_MAPS = 32
# Touching one record can map 2 MB around it, which stays resident until it is given back.
_RECORDS_PER_WRITE = 128


def _are_short(plan: Plan) -> bool:
    return bool(plan.rows.select(pl.col(LENGTH).mean() < _SHORT).item())


def _write_short(file: IO[bytes], chunk: Chunk) -> None:
    """With no Python object for each record: a line is two unquoted CSV cells, and the comma between them."""
    rows = chunk.plan.rows
    text = pl.lit(pl.Series([bytes(chunk.buffer)]))  # Unlike a plain literal, a series is not copied while planning.
    record = text.bin.slice(chunk.starts, rows[LENGTH]).cast(pl.String)
    if FOLDER in rows:
        record += pl.lit(folder_members(chunk.plan).cast(pl.String))
    added = pl.lit(rows.select(ADDED_COLUMNS).to_struct()).struct.json_encode().str.strip_prefix("{")
    pl.select(record=record, added=added).write_csv(file, include_header=False, quote_style="never")


def _map(path: str) -> mmap.mmap:
    with storage.open_raw(path) as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)


def _maps(plan: Plan, target: str) -> dict[int, mmap.mmap]:
    """A plan's files as memory maps, or nothing if its records are better read into a buffer."""
    is_remote = any(map(storage.is_remote, (target, *plan.paths.values())))
    if is_remote or len(plan.paths) > _MOST_MAPS or _are_short(plan) or positions_to_check(plan):
        return {}
    try:
        return {number: _map(path) for number, path in plan.paths.items()}
    except OSError:  # A file system without maps, or a cap on address space.
        return {}


def _write_mapped(file: IO[bytes], plan: Plan, maps: dict[int, mmap.mmap]) -> None:
    """Only the kernel may read a map. If its file shrinks, that is an error for the kernel and a crash for us."""
    views = {number: memoryview(each) for number, each in maps.items()}
    ranges = plan.rows.select(FILE, OFFSET, end=pl.col(OFFSET) + pl.col(LENGTH)).iter_rows()
    pieces = line_pieces(plan, [views[number][start:end] for number, start, end in ranges])
    for start in range(0, len(pieces), 2 * _RECORDS_PER_WRITE):
        storage.write_all(file, pieces[start : start + 2 * _RECORDS_PER_WRITE])
        for each in maps.values():
            each.madvise(mmap.MADV_DONTNEED)


def _write_buffered(file: IO[bytes], plan: Plan) -> None:
    for chunk in read_chunks(plan):
        if _are_short(chunk.plan) and not positions_to_check(chunk.plan):
            _write_short(file, chunk)
        else:
            storage.write_all(file, line_pieces(chunk.plan, chunk.records()))


def write_json_lines(output: OutputFile) -> list[StoredFile]:
    """Write a plan's records to one file."""
    plan, path = output
    maps = _maps(plan, path)
    with storage.open_write(path) as file:
        if maps:
            _write_mapped(file, plan, maps)
        else:
            _write_buffered(file, plan)
    return [plan.stored_at(path)]
