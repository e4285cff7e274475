"""The fast path: the deciding fields of JSON lines, and where each line lies. The payload is checked, not parsed."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import compress
from operator import sub
from typing import Any, NamedTuple, TypedDict

import msgspec

from pipeline.sources.json_text import Unreadable, read_record
from pipeline.sources.nesting import TOO_DEEP, is_too_deep, may_be_too_deep
from pipeline.sources.request import Request
from pipeline.vocabulary import ADDED_COLUMNS

Record = dict[str, Any] | Unreadable


class Lines(NamedTuple):
    """The records of a chunk. Line numbers count from 0 and offsets from the chunk's start."""

    records: list[Record]
    numbers: Sequence[int]
    starts: list[int]
    lengths: list[int]
    # Blank lines too.
    total: int


def _shape(paths: Iterable[str]) -> Any:
    """A type that tells the decoder to build these dotted paths and skip everything else."""
    below: dict[str, list[str]] = {}
    for path in paths:
        below.setdefault(path.partition(".")[0], []).append(path.partition(".")[2])
        below.setdefault(path, []).append("")
    fields = {
        name: Any if "" in rests else _shape(rests) | list[Any] | str | float | bool | None
        for name, rests in below.items()
    }
    return TypedDict("Fields", fields, total=False)  # type: ignore[operator]


@cache
def _decoder(paths: tuple[str, ...]) -> Callable[[memoryview], Any]:
    return msgspec.json.Decoder(_shape((*paths, *ADDED_COLUMNS))).decode


def _is_utf8(chunk: bytes | bytearray) -> bool:
    try:
        return chunk.isascii() or bool(chunk.decode())
    except UnicodeDecodeError:
        return False


def scan_lines(chunk: bytes | bytearray, request: Request) -> Lines:
    edges, at, find = [0], 0, chunk.find
    while at := find(b"\n", at) + 1:
        edges.append(at)
    if edges[-1] < len(chunk):
        edges.append(len(chunk))
    starts, ends = edges[:-1], edges[1:]
    lines = map(memoryview(chunk).__getitem__, map(slice, starts, ends))
    decode = _decoder(tuple(path for paths in request.paths.values() for path in paths))

    records: list[Any] = []

    def read_slowly(number: int) -> Record | None:
        # Files that were joined with `cat` keep their byte-order marks.
        starts[number] += len(BOM_UTF8) * chunk.startswith(BOM_UTF8, starts[number])
        line = bytes(chunk[starts[number] : ends[number]])
        return read_record(line) if line.strip() else None

    while len(records) < len(starts):
        try:
            records.extend(map(decode, lines))
        except (ValueError, RecursionError):
            # `extend` keeps what it had, and `lines` goes on after the line that failed.
            records.append(read_slowly(len(records)))
    if not _is_utf8(chunk):
        for number, end in enumerate(ends):
            if not _is_utf8(chunk[starts[number] : end]):
                records[number] = read_slowly(number)
    if may_be_too_deep(chunk):
        for number, end in enumerate(ends):
            if is_too_deep(chunk[starts[number] : end]):
                records[number] = Unreadable(TOO_DEEP)
    found = Lines(records, range(len(records)), starts, list(map(sub, ends, starts)), len(records))
    if None not in records:
        return found
    filled = [record is not None for record in records]
    return Lines(*(list(compress(column, filled)) for column in found[:4]), found.total)  # type: ignore[call-arg,arg-type]
