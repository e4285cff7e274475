"""The fast path: the wanted fields of JSON lines, and where each line lies. The rest is checked, but not parsed."""

import io
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, repeat
from typing import Any, NamedTuple, TypedDict

import msgspec

from pipeline.sources.json.nesting import TOO_DEEP, is_too_deep, may_be_too_deep
from pipeline.sources.json.text import Unreadable, read_record
from pipeline.sources.measures.records import marked_path, messages_path, needs_whole_records
from pipeline.sources.request import Request
from pipeline.vocabulary import ADDED_COLUMNS, Record

# Gives a line's wanted fields, or raises.
Decoder = Callable[[bytes], Any]


class Lines(NamedTuple):
    """The records of a chunk. Line numbers count from 0 and offsets from the chunk's start."""

    records: list[Record | Unreadable]
    numbers: Sequence[int]
    starts: list[int]
    # Up to the closing brace.
    lengths: list[int]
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
    return msgspec.json.Decoder(_object_type(wanted)).decode


def decoder_for(request: Request, other_fields: Iterable[str] = ()) -> Decoder:
    """A decoder of what the request reads, and of `other_fields`. Token lists stay text, which the checks can read."""
    if needs_whole_records(request):
        return msgspec.json.Decoder(dict[str, Any]).decode
    parsed = filter(None, (*request.column_paths, *ADDED_COLUMNS, *other_fields, messages_path(request)))
    sequences = list[dict[str, msgspec.Raw]] | str | None
    tokens = ((path, sequences if name == "sequences" else msgspec.Raw) for name, path in request.token_paths.items())
    marked = ((path, msgspec.Raw) for path in filter(None, [marked_path(request)]))
    return _decoder((*zip(parsed, repeat(Any)), *tokens, *marked))


def _is_utf8(text: bytes) -> bool:
    try:
        return text.isascii() or bool(text.decode())
    except UnicodeDecodeError:
        return False


def scan_lines(chunk: bytes, decode: Decoder) -> Lines:
    """The records in a run of whole lines. A line that `decode` can't take is parsed in full, or is `Unreadable`."""
    lines = io.BytesIO(chunk).readlines()
    starts = list(accumulate(map(len, lines[:-1]), initial=0))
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
    if not blanks:
        return Lines(records, range(len(lines)), starts, lengths, len(lines))
    filled = [number for number in range(len(lines)) if number not in blanks]
    return Lines(
        [records[number] for number in filled],
        filled,
        [starts[number] for number in filled],
        [lengths[number] for number in filled],
        len(lines),
    )
