"""Copying JSON records byte for byte, with the added fields spliced in before the closing brace."""

import mmap
from collections.abc import Sequence
from typing import IO

import polars as pl

from pipeline import storage
from pipeline.runs.manifest import StoredFile
from pipeline.runs.payload.fetching import Fetched, Shard, chunks, to_rewrite
from pipeline.runs.payload.shards import BLOB, written
from pipeline.sources.tasks import LENGTH, OFFSET
from pipeline.vocabulary import ADDED_COLUMNS

# Records of fewer bytes are cheaper to copy than to point at.
_SHORT = 1024
# Each map holds a file open.
_MOST_MAPS = 32
# Touching one record can map 2 MB around it, which stays resident until it is given back.
_MAPPED_RECORDS = 128

Text = bytes | memoryview


def _are_short(plan: pl.DataFrame) -> bool:
    return bool(plan.select(pl.col(LENGTH).mean() < _SHORT).item())


def _write_short(file: IO[bytes], chunk: Fetched) -> None:
    """With no Python object for each record: a line is two unquoted cells, and the comma between them."""
    text = pl.lit(pl.Series([bytes(chunk.text)]))  # Unlike a plain literal, a series is not copied while planning.
    pl.select(
        record=text.bin.slice(chunk.starts, chunk.plan[LENGTH]).cast(pl.String),
        added=pl.lit(chunk.plan.select(ADDED_COLUMNS).to_struct()).struct.json_encode().str.strip_prefix("{"),
    ).write_csv(file, include_header=False, quote_style="never")


def _pieces(plan: pl.DataFrame, records: Sequence[Text]) -> list[Text]:
    """Two for each line: the record, and the added fields."""
    added = plan.select(ADDED_COLUMNS).write_ndjson().encode().replace(b"{", b",").splitlines(keepends=True)
    for position in to_rewrite(plan):
        if records[position] == b"{":
            added[position] = added[position][1:]
    pieces = [*records, *added]
    pieces[::2], pieces[1::2] = records, added
    return pieces


def _map(path: str) -> mmap.mmap:
    with storage.open_raw(path) as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)


def _maps(shard: Shard) -> dict[int, mmap.mmap]:
    """A shard's blobs, if its records are best written from where they lie."""
    remote = any(map(storage.is_remote, (shard.path, *shard.blobs.values())))
    if remote or len(shard.blobs) > _MOST_MAPS or _are_short(shard.plan) or to_rewrite(shard.plan):
        return {}
    try:
        return {blob: _map(path) for blob, path in shard.blobs.items()}
    except OSError:  # A file system without maps, or a cap on address space.
        return {}


def _write_mapped(file: IO[bytes], plan: pl.DataFrame, maps: dict[int, mmap.mmap]) -> None:
    """Only the kernel may read a map. If its file shrinks, that is an error for the kernel and a crash for us."""
    texts = {blob: memoryview(each) for blob, each in maps.items()}
    places = plan.select(BLOB, OFFSET, end=pl.col(OFFSET) + pl.col(LENGTH)).iter_rows()
    pieces = _pieces(plan, [texts[blob][start:end] for blob, start, end in places])
    for start in range(0, len(pieces), 2 * _MAPPED_RECORDS):
        storage.write_all(file, pieces[start : start + 2 * _MAPPED_RECORDS])
        for each in maps.values():
            each.madvise(mmap.MADV_DONTNEED)


def write_json_lines(shard: Shard) -> list[StoredFile]:
    with storage.open_write(shard.path) as file:
        if maps := _maps(shard):
            _write_mapped(file, shard.plan, maps)
        else:
            for chunk in chunks(shard):
                if _are_short(chunk.plan) and not to_rewrite(chunk.plan):
                    _write_short(file, chunk)
                else:
                    storage.write_all(file, _pieces(chunk.plan, chunk.records()))
    return [written(shard.path, shard.plan)]
