"""The fast path: the deciding fields of JSON lines, and where each line lies. The payload is checked, not parsed."""

import io
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import accumulate, compress, repeat
from typing import Any, NamedTuple, TypedDict

import msgspec

from pipeline.sources.json.nesting import TOO_DEEP, is_too_deep, may_be_too_deep
from pipeline.sources.json.text import Unreadable, read_record
from pipeline.sources.request import Request
from pipeline.vocabulary import ADDED_COLUMNS

Record = dict[str, Any] | Unreadable


class Lines(NamedTuple):
    """The records of a chunk. Line numbers count from 0 and offsets from the chunk's start."""

    records: list[Record]
    numbers: Sequence[int]
    starts: list[int]
    # Up to the closing brace.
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
def _decoder(paths: tuple[str, ...]) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(_shape((*paths, *ADDED_COLUMNS))).decode


def _is_utf8(chunk: bytes) -> bool:
    try:
        return chunk.isascii() or bool(chunk.decode())
    except UnicodeDecodeError:
        return False


def scan_lines(chunk: bytes, request: Request) -> Lines:
    lines = io.BytesIO(chunk).readlines()
    starts = list(accumulate(map(len, lines[:-1]), initial=0))
    lengths = list(map(bytes.rfind, lines, repeat(b"}")))
    decode = _decoder(tuple(path for paths in request.paths.values() for path in paths))
    records: list[Any] = []
    blanks = set()

    def read_slowly(number: int) -> Record:
        # Files that were joined with `cat` keep their byte-order marks.
        line = lines[number].removeprefix(BOM_UTF8)
        if (length := line.rfind(b"}")) >= 0:
            starts[number], lengths[number] = starts[number] + lengths[number] - length, length
        if not line.strip():
            blanks.add(number)
            return {}
        return read_record(line)

    undecoded = iter(lines)
    while len(records) < len(lines):
        try:
            records.extend(map(decode, undecoded))
        except (ValueError, RecursionError):
            # `extend` keeps what it had, and `undecoded` goes on after the line that failed.
            records.append(read_slowly(len(records)))
    if not _is_utf8(chunk):
        for number, line in enumerate(lines):
            if not _is_utf8(line):
                records[number] = read_slowly(number)
    if may_be_too_deep(chunk):
        for number, line in enumerate(lines):
            if is_too_deep(line):
                records[number] = Unreadable(TOO_DEEP)
    found = Lines(records, range(len(lines)), starts, lengths, len(lines))
    if not blanks:
        return found
    filled = [number not in blanks for number in found.numbers]
    return Lines(*(list(compress(column, filled)) for column in found[:4]), found.total)  # type: ignore[call-arg,arg-type]
