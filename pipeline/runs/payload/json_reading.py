"""Reading the text of JSON records, in a plan's order and in bounded memory."""

import threading
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from pipeline import storage
from pipeline.errors import Refused
from pipeline.runs.payload.json_splicing import Text, line_pieces
from pipeline.runs.payload.plan import FILE, Plan
from pipeline.sources.tasks import LENGTH, OFFSET

_CHUNK_BYTES = 24 << 20
# Besides its text, a record in hand costs a few Python objects.
_BYTES_PER_RECORD = 400
# Records this near one another are read together. A read that is saved is worth more over a network.
_LOCAL_GAP = 1 << 14
_REMOTE_GAP = 1 << 20

_thread = threading.local()


class Chunk(NamedTuple):
    """Some records in a buffer, each up to but without its closing brace."""

    plan: Plan
    buffer: memoryview
    # Where each record starts in the buffer, in the plan's order.
    starts: pl.Series

    def records(self) -> list[Text]:
        """Each record's text, without a copy."""
        ends = self.starts + self.plan.rows[LENGTH]
        return list(map(self.buffer.__getitem__, map(slice, self.starts.to_list(), ends.to_list())))

    def lines(self) -> list[bytes]:
        """Each record as a whole line, with the fields that the plan adds."""
        pieces = line_pieces(self.plan, self.records())
        return list(map(b"".join, zip(pieces[::2], pieces[1::2], strict=True)))


def cut_by_bytes(plan: Plan, limit: int) -> list[Plan]:
    """Consecutive parts of a plan that each take about `limit` bytes to hold."""
    return plan.cut(plan.rows[LENGTH] + _BYTES_PER_RECORD, limit)


def _buffer(size: int) -> memoryview:
    """One buffer a thread, used again and again: fresh memory costs more than the copy does."""
    if not hasattr(_thread, "buffer") or len(_thread.buffer) < size:
        _thread.buffer = bytearray(size + size // 4)
    return memoryview(_thread.buffer)[:size]


def _merged_reads(rows: pl.DataFrame, gap: int) -> tuple[pl.DataFrame, pl.Series]:
    """The reads that fill a buffer with these records, and where each record then starts in it.

    A read takes the bytes from OFFSET in FILE to the buffer's positions `at` to `until`.
    """
    start = pl.col(OFFSET)
    end = start + pl.col(LENGTH)
    starts_a_read = ((pl.col(FILE) != pl.col(FILE).shift()) | (start - end.shift() > gap)).fill_null(True)
    # What a record adds to the buffer: itself, and within a read also the gap before it.
    added_bytes = pl.when(starts_a_read).then(LENGTH).otherwise(end - end.shift())

    ordered = rows.select(FILE, OFFSET, LENGTH).with_row_index("position").sort(FILE, OFFSET)
    ordered = ordered.with_columns(starts_a_read=starts_a_read, until=added_bytes.cum_sum())
    ordered = ordered.with_columns(at=pl.col("until") - pl.col(LENGTH))
    next_read = pl.col("at").shift(-1, fill_value=ordered["until"][-1])
    reads = ordered.filter("starts_a_read").select(FILE, OFFSET, "at", until=next_read)
    return reads, ordered["at"].gather(ordered["position"].arg_sort())


def _read_chunk(plan: Plan) -> Chunk:
    gap = _REMOTE_GAP if any(map(storage.is_remote, plan.paths.values())) else _LOCAL_GAP
    # Gaps never take more than a few times the records' own room.
    reads, starts = _merged_reads(plan.rows, min(gap, 3 * _CHUNK_BYTES // plan.rows.height))
    buffer = _buffer(reads["until"][-1])
    for number, its_reads in groupby(reads.iter_rows(), key=itemgetter(0)):
        path = plan.paths[number]
        with storage.open_raw(path) as file:
            for _, offset, at, until in its_reads:
                if not storage.read_exactly(file, offset, buffer[at:until]):
                    raise Refused(f"{path} shrank during the run. Run again once it is complete.")
    return Chunk(plan, buffer, starts)


def read_chunks(plan: Plan) -> Iterator[Chunk]:
    """A plan's records, a few at a time. A chunk's buffer is valid until this thread reads the next one."""
    return map(_read_chunk, cut_by_bytes(plan, _CHUNK_BYTES))
