"""Fetching the text of JSON records from their blobs, in a plan's order and in bounded memory."""

import threading
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec
import polars as pl

from pipeline import storage
from pipeline.errors import Refused
from pipeline.runs.payload.shards import BLOB, cut
from pipeline.sources.json.text import encode, parse
from pipeline.sources.tasks import LENGTH, OFFSET, REWRITE
from pipeline.vocabulary import make_room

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


def to_rewrite(plan: pl.DataFrame) -> list[int]:
    return plan[REWRITE].arg_true().to_list() if REWRITE in plan else []


class Fetched(NamedTuple):
    """Some records in a buffer, each from its start up to but without its closing brace."""

    plan: pl.DataFrame
    text: memoryview
    starts: pl.Series

    def records(self) -> list[bytes | memoryview]:
        places = map(slice, self.starts.to_list(), (self.starts + self.plan[LENGTH]).to_list())
        records: list[bytes | memoryview] = list(map(self.text.__getitem__, places))
        for position in to_rewrite(self.plan):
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
    return Fetched(plan, view[:size], starts)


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
