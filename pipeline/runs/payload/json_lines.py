"""Copying JSON records byte for byte, with the added fields spliced in before the closing brace."""

import threading
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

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


def _fetch(plan: pl.DataFrame, blobs: dict[int, str]) -> list[bytes | memoryview]:
    """Each record's text, up to but without its closing brace."""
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
    # A short record is copied faster than a view of it is made.
    text = bytes(view[:size]) if size < storage.SHORT * plan.height else view
    return [text[start:brace] for start, brace in zip(starts.to_list(), braces.tolist(), strict=True)]


def _with_room(opened: memoryview) -> bytes:
    """A record with `input_` before each field that an added one would shadow. Values keep their text if they can."""
    text = bytes(opened) + b"}"
    try:
        record, dump = _decode_fields(text), msgspec.json.encode
    except msgspec.DecodeError:
        record, dump = parse(text), encode  # type: ignore[assignment]
    return dump(dict(zip(make_room(list(record)), record.values(), strict=True)))[:-1]


def _endings(plan: pl.DataFrame) -> list[bytes]:
    """The added fields, as the end of each record's line."""
    return plan.select(ADDED_COLUMNS).write_ndjson().encode().replace(b"{", b",").splitlines(keepends=True)


def chunks(shard: Shard) -> Iterator[tuple[pl.DataFrame, Sequence[bytes | memoryview]]]:
    """A shard's records, a few at a time, each without its closing brace. Valid until the next chunk."""
    for plan in cut_shards(shard.plan, _HELD):
        records = _fetch(plan, shard.blobs)
        for position in plan[REWRITE].arg_true() if REWRITE in plan else ():
            records[position] = _with_room(memoryview(records[position]))
        yield plan, records


def write_json_lines(shard: Shard) -> list[Written]:
    with storage.open_write(shard.path) as file:
        for plan, records in chunks(shard):
            endings = _endings(plan)
            for position in plan[REWRITE].arg_true() if REWRITE in plan else ():
                if records[position] == b"{":
                    endings[position] = endings[position][1:]
            pieces = [*records, *endings]
            pieces[::2], pieces[1::2] = records, endings
            storage.write_all(file, pieces)
    return [written(shard.path, shard.plan)]
