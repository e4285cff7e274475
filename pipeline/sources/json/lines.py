"""The fast path: the wanted fields of JSON lines, and where each line lies. The rest is checked, but not parsed."""

import io
from array import array
from codecs import BOM_UTF8
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate, compress, repeat
from typing import Any, NamedTuple, TypeAlias, TypedDict

import msgspec

from pipeline.sources.json.nesting import TOO_DEEP, is_too_deep, may_be_too_deep
from pipeline.sources.json.text import Unreadable, read_record
from pipeline.sources.measures.records import has_messages_path, messages_path, needs_whole_records
from pipeline.sources.request import Request
from pipeline.vocabulary import ADDED_COLUMNS, Record

Decoder: TypeAlias = "msgspec.json.Decoder[Any]"
Integers: TypeAlias = "array[int]"
# Lines of fewer bytes than this are found and decoded many at a time.
_SHORT = 512
# A run of lines has to be this long for that to pay.
_LONG_RUN = 1 << 17


class Places(NamedTuple):
    """Where some records lie, as arrays of 64-bit integers."""

    rows: Integers
    offsets: Integers
    # Up to the closing brace.
    lengths: Integers


class Lines(NamedTuple):
    """The records in a run of lines."""

    records: list[Record | Unreadable]
    places: Places
    # Blank lines too.
    total: int


def _object_type(wanted: Iterable[tuple[str, Any]]) -> Any:
    """A type that tells the decoder to build these dotted paths, each as its own type, and to skip everything else."""
    whole: dict[str, set[Any]] = {}
    inside: dict[str, list[tuple[str, Any]]] = {}
    for path, path_type in wanted:
        whole.setdefault(path, set()).add(path_type)  # A key may itself hold dots.
        head, _, rest = path.partition(".")
        if rest:
            inside.setdefault(head, []).append((rest, path_type))
    fields = {name: _object_type(paths) | list[Any] | str | float | bool | None for name, paths in inside.items()}
    for name, types in whole.items():
        fields[name] = types.pop() if len(types) == 1 and name not in inside else Any
    return TypedDict("Fields", fields, total=False)  # type: ignore[operator]


@lru_cache(maxsize=64)
def _decoder(wanted: tuple[tuple[str, Any], ...]) -> Decoder:
    return msgspec.json.Decoder(_object_type(wanted))


def decoder_for(request: Request, other_fields: Iterable[str] = ()) -> Decoder:
    """A decoder of what the request reads, and of `other_fields`. Token lists stay text, which the checks can read."""
    if needs_whole_records(request):
        return msgspec.json.Decoder(dict[str, Any])
    parsed = filter(None, (*request.column_paths, *ADDED_COLUMNS, *other_fields, messages_path(request)))
    sequences = list[dict[str, msgspec.Raw]] | str | None
    tokens = ((path, sequences if name == "sequences" else msgspec.Raw) for name, path in request.token_paths.items())
    wanted: list[tuple[str, Any]] = [*zip(parsed, repeat(Any)), *tokens]
    unparsed_messages = has_messages_path(request)
    if unparsed_messages:
        wanted.append((unparsed_messages, msgspec.Raw))
    return _decoder(tuple(wanted))


def _is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeDecodeError:
        return False


def _scan_short_lines(chunk: bytes, decoder: Decoder, first_row: int, offset: int) -> Lines | None:
    """All the lines in one call. None unless each is a sound object and nothing else."""
    from pipeline.sources.json.short_lines import find_object_lines  # Brings in NumPy.

    found = find_object_lines(chunk)
    if found is None or not _is_utf8(chunk) or may_be_too_deep(chunk):
        return None
    try:
        records = decoder.decode_lines(chunk)
    except (ValueError, RecursionError):
        return None
    if len(records) != len(found.starts):
        return None
    rows = array("q", range(first_row, first_row + len(records)))
    offsets = array("q", (found.starts + offset).tobytes())
    lengths = array("q", (found.closing_braces - found.starts).tobytes())
    return Lines(records, Places(rows, offsets, lengths), len(records))


def _scan_each_line(chunk: bytes, decoder: Decoder, first_row: int, offset: int) -> Lines:
    """A line that the decoder can't take is parsed in full, or is `Unreadable`."""
    lines = io.BytesIO(chunk).readlines()
    starts = list(accumulate(map(len, lines[:-1]), initial=offset))
    lengths = list(map(bytes.rfind, lines, repeat(b"}")))
    records: list[Any] = []
    blanks = set()

    def read_slowly(number: int) -> Record | Unreadable:
        # Files that were joined with `cat` keep their byte-order marks.
        line = lines[number].removeprefix(BOM_UTF8)
        length = line.rfind(b"}")
        if length >= 0:
            starts[number] += lengths[number] - length
            lengths[number] = length
        if not line.strip():
            blanks.add(number)
            return {}
        return read_record(line)

    undecoded = iter(lines)
    while len(records) < len(lines):
        try:
            records.extend(map(decoder.decode, undecoded))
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
    rows: Iterable[int] = range(first_row, first_row + len(lines))
    columns = [rows, starts, lengths]
    if blanks:
        is_filled = [number not in blanks for number in range(len(lines))]
        records = list(compress(records, is_filled))
        columns = [compress(column, is_filled) for column in columns]
    return Lines(records, Places(*(array("q", column) for column in columns)), len(lines))


def scan_lines(chunk: bytes, decoder: Decoder, first_row: int = 1, offset: int = 0) -> Lines:
    """The records in a run of whole lines, which begins at this row and offset."""
    if len(chunk) >= _LONG_RUN and chunk.count(b"\n", 0, 8 * _SHORT) >= 8:
        lines = _scan_short_lines(chunk, decoder, first_row, offset)
        if lines is not None:
            return lines
    return _scan_each_line(chunk, decoder, first_row, offset)
