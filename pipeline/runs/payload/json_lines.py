"""Copying JSON records byte for byte, with the added fields spliced in before the closing brace."""

import threading
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import IO, NamedTuple

import msgspec
import numpy as np
import polars as pl

from pipeline import storage
from pipeline.errors import Refused
from pipeline.runs.payload.shards import BLOB, Written, cut, written
from pipeline.sources.json_text import encode, parse
from pipeline.sources.pieces import LENGTH, OFFSET, REWRITE
from pipeline.vocabulary import ADDED_COLUMNS, make_room

_HELD = 24 << 20
# Besides its text, a record in hand costs a few Python objects.
_PER_RECORD = 400
# Records of fewer bytes are cheaper to copy than to point at.
_SHORT = 1024
_buffers = threading.local()
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Shard(NamedTuple):
    plan: pl.DataFrame
    blobs: dict[int, str]
    path: str


def cut_shards(plan: pl.DataFrame, limit: int) -> list[pl.DataFrame]:
    return cut(plan, plan[LENGTH] + _PER_RECORD, limit)


def _buffer(size: int) -> bytearray:
    """One buffer a thread, used again and again: fresh memory costs more than the copy does."""
    if len(getattr(_buffers, "held", b"")) < size:
        _buffers.held = bytearray(size + size // 4)
    held: bytearray = _buffers.held
    return held


def _reads(plan: pl.DataFrame, gap: int) -> tuple[pl.DataFrame, pl.Series]:
    """The reads that fetch these records, near ones together, and where each record then starts in the buffer."""
    start, end = pl.col(OFFSET), pl.col(OFFSET) + pl.col(LENGTH)
    opens = ((pl.col(BLOB) != pl.col(BLOB).shift()) | (start - end.shift() > gap)).fill_null(True)
    ordered = plan.select(BLOB, OFFSET, LENGTH).with_row_index("position").sort(BLOB, OFFSET)
    ordered = ordered.with_columns(opens=opens, step=pl.when(opens).then(LENGTH).otherwise(end - end.shift()))
    ordered = ordered.with_columns(at=pl.col("step").cum_sum() - pl.col(LENGTH))
    total = ordered["step"].sum()
    reads = ordered.filter("opens").select(BLOB, OFFSET, "at", until=pl.col("at").shift(-1, fill_value=total))
    return reads, ordered["at"].gather(ordered["position"].arg_sort())


class Fetched(NamedTuple):
    """Some records in a buffer, each from its start up to but without its closing brace."""

    plan: pl.DataFrame
    text: memoryview
    starts: pl.Series
    braces: pl.Series

    @property
    def to_rewrite(self) -> list[int]:
        return self.plan[REWRITE].arg_true().to_list() if REWRITE in self.plan else []

    def records(self) -> list[bytes | memoryview]:
        places = map(slice, self.starts.to_list(), self.braces.to_list())
        records: list[bytes | memoryview] = list(map(self.text.__getitem__, places))
        for position in self.to_rewrite:
            records[position] = _with_room(records[position])
        return records


def _fetch(plan: pl.DataFrame, blobs: dict[int, str]) -> Fetched:
    # A read that is saved is worth more over a network. Gaps never take more than a few times the records' own room.
    remote = any(map(storage.is_remote, blobs.values()))
    reads, starts = _reads(plan, min(1 << 20 if remote else 1 << 14, 3 * _HELD // plan.height))
    buffer = _buffer(size := reads["until"][-1])
    view = memoryview(buffer)
    for blob, its_reads in groupby(reads.iter_rows(), key=itemgetter(0)):
        with storage.open_raw(blobs[blob]) as file:
            for _, offset, at, until in its_reads:
                while at < until:
                    if not (count := storage.read_into(file, offset, view[at:until])):
                        raise Refused(f"{blobs[blob]} shrank during the run. Run again once it is complete.")
                    offset, at = offset + count, at + count
    # Nearly every line ends in a brace and a line feed.
    braces = (starts + plan[LENGTH] - 2).to_numpy(writable=True)
    held = np.frombuffer(buffer, np.uint8)
    for odd in np.flatnonzero((held[braces] != ord("}")) | (held[braces + 1] != ord("\n"))).tolist():
        braces[odd] = buffer.rindex(b"}", 0, braces[odd] + 2)
    return Fetched(plan, view[:size], starts, pl.Series(braces))


def _with_room(opened: bytes | memoryview) -> bytes:
    """A record with `input_` before each field that an added one would shadow. Values keep their text if they can."""
    text = bytes(opened) + b"}"
    try:
        record, dump = _decode_fields(text), msgspec.json.encode
    except msgspec.DecodeError:
        record, dump = parse(text), encode  # type: ignore[assignment]
    return dump(dict(zip(make_room(list(record)), record.values(), strict=True)))[:-1]


def chunks(shard: Shard) -> Iterator[Fetched]:
    """A shard's records, a few at a time. Each chunk's text is valid until the next."""
    return (_fetch(plan, shard.blobs) for plan in cut_shards(shard.plan, _HELD))


def _write_short(file: IO[bytes], chunk: Fetched) -> None:
    """With no Python object for each record: a line is two unquoted cells, and the comma between them."""
    text = pl.lit(pl.Series([bytes(chunk.text)]))  # Unlike a plain literal, a series is not copied while planning.
    pl.select(
        record=text.bin.slice(chunk.starts, chunk.braces - chunk.starts).cast(pl.String),
        added=pl.lit(chunk.plan.select(ADDED_COLUMNS).to_struct()).struct.json_encode().str.strip_prefix("{"),
    ).write_csv(file, include_header=False, quote_style="never")


def _write_long(file: IO[bytes], chunk: Fetched) -> None:
    """Straight from the buffer."""
    records = chunk.records()
    added = chunk.plan.select(ADDED_COLUMNS).write_ndjson().encode().replace(b"{", b",").splitlines(keepends=True)
    for position in chunk.to_rewrite:
        if records[position] == b"{":
            added[position] = added[position][1:]
    pieces = [*records, *added]
    pieces[::2], pieces[1::2] = records, added
    storage.write_all(file, pieces)


def write_json_lines(shard: Shard) -> list[Written]:
    with storage.open_write(shard.path) as file:
        for chunk in chunks(shard):
            is_short = chunk.plan.select(pl.col(LENGTH).mean() < _SHORT).item()
            (_write_short if is_short and not chunk.to_rewrite else _write_long)(file, chunk)
    return [written(shard.path, shard.plan)]
