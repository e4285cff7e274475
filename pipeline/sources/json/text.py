"""JSON as people save it: parsing it, telling a file's layout, and cutting JSON Lines into runs of lines."""

import io
import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

from pipeline.errors import Refused
from pipeline.sources.files import MAX_RECORD_BYTES, InputFile, suffixes
from pipeline.sources.json.nesting import TOO_DEEP
from pipeline.values import as_json
from pipeline.vocabulary import Record

Layout = Literal["lines", "array", "objects"]
CHUNK = 1 << 18


class Unreadable(NamedTuple):
    """Stands for a record that can't be read, and says why."""

    detail: str


def parse(text: bytes | memoryview) -> Any:
    """JSON, and what Python writes beside it: NaN, Infinity and half a surrogate pair."""
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        return json.loads(str(text, "utf-8"))


def encode(value: Any) -> bytes:
    """One line of JSON that `parse` reads back as the same value."""
    with suppress(TypeError, ValueError):
        # Much the faster encoder, but it turns NaN and infinity into null.
        text = msgspec.json.encode(value)
        if b"null" not in text or msgspec.json.decode(text) == value:
            return text
    return as_json(value).encode()


def as_record(value: Any) -> Record | Unreadable:
    """A parsed value as a record, which only an object is."""
    if isinstance(value, dict):
        return value
    return Unreadable(f"it is JSON but not an object: {json.dumps(value)[:40]}")


def read_record(line: bytes | memoryview) -> Record | Unreadable:
    """One record from its JSON text. Never raises."""
    try:
        return as_record(parse(line))
    except UnicodeDecodeError:
        return Unreadable("it is not UTF-8 text; save the file as UTF-8")
    except RecursionError:
        return Unreadable(TOO_DEEP)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or error.pos >= len(error.doc.rstrip()):
            return Unreadable("it is cut off: its JSON doesn't end")
        return Unreadable(f"it is not JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}")
    except ValueError:
        return Unreadable("it holds a number with thousands of digits")


def layout_of(file: InputFile, head: bytes) -> Layout:
    """How a file holds its records, from its first bytes: one a line, in an array, or as indented objects."""
    if head.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd")):
        raise Refused(f"{file.source} is compressed, but its name doesn't say so. Add .gz or .zst to it.")
    first, _, rest = head.removeprefix(BOM_UTF8).lstrip().partition(b"\n")
    first = first.rstrip()
    if b"}\r{" in first:
        raise Refused(f"{file.source} ends its lines with a bare carriage return. Save it with LF or CRLF line ends.")
    if first.startswith(b"["):
        # In JSON Lines, a first line that starts with a bracket is only a bad line.
        more_lines = rest.lstrip().startswith(b"{") and not first.endswith((b"[", b",", b"}"))
        opens_records = re.match(rb"\[\s*[{\]]", first + rest) or suffixes(file.path)[0] == "json"
        return "array" if opens_records and not more_lines else "lines"
    goes_on = re.match(rb'\s*["}]|[ \t]+\{', rest) and not first.endswith(b"}")
    return "objects" if first.startswith(b"{") and goes_on else "lines"


def line_chunks(file: InputFile, stream: io.BufferedIOBase, start: int, end: int | None) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines, with their offsets: every line that starts in `start:end`."""
    stream.seek(max(start - 1, 0))
    position = 0
    if start:  # The line that begins before `start` is another task's.
        position = start - 1 + len(stream.readline(MAX_RECORD_BYTES + 1))
    # Small at first, for those who only look at a file's head.
    size = CHUNK // 16 if end is None else CHUNK
    while end is None or position < end:
        chunk = stream.read(size if end is None else min(size, end - position))
        if not chunk:
            return
        if not chunk.endswith(b"\n"):
            last_line_start = chunk.rfind(b"\n") + 1
            chunk += stream.readline(MAX_RECORD_BYTES + 1)
            if len(chunk) - last_line_start > MAX_RECORD_BYTES:
                raise file.too_large(f"at byte {position + last_line_start:,}")
        yield position, chunk
        position += len(chunk)
        size = min(4 * size, CHUNK)


def last_line_end(file: InputFile) -> int:
    """The offset just past the last line break between a file's `start` and `size`, or `start` if there is none."""
    with file.open() as stream:
        for end in range(file.size, file.start, -CHUNK):
            start = max(end - CHUNK, file.start)
            stream.seek(start)
            line_break = stream.read(end - start).rfind(b"\n")
            if line_break >= 0:
                return start + line_break + 1
    return file.start
