"""JSON as people save it: one value a line, an array, or indented objects."""

import io
import json
import re
from codecs import BOM_UTF8, getincrementaldecoder
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

from pipeline.errors import Refused
from pipeline.sources.files import MAX_RECORD_BYTES, InputFile, suffixes
from pipeline.sources.nesting import TOO_DEEP

Layout = Literal["lines", "array", "objects"]
CHUNK = 1 << 18
# For a file that is one object, which often holds a whole job's records.
_MAX_DOCUMENT_BYTES = 4 * MAX_RECORD_BYTES
_SPACE = re.compile(r"[ \t\r\n]*")


class Unreadable(NamedTuple):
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
    return json.dumps(value, separators=(",", ":")).encode()


def as_record(value: Any) -> dict[str, Any] | Unreadable:
    if isinstance(value, dict):
        return value
    return Unreadable(f"it is JSON but not an object: {json.dumps(value)[:40]}")


def read_record(line: bytes | memoryview) -> dict[str, Any] | Unreadable:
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


def line_chunks(
    file: InputFile, stream: io.BufferedIOBase, start: int, end: int | None
) -> Iterator[tuple[int, bytearray]]:
    """Runs of whole lines, with their offsets: every line that starts in `start:end`. Each overwrites the last."""
    stream.seek(max(start - 1, 0))
    position = start - 1 + len(stream.readline(MAX_RECORD_BYTES + 1)) if start else 0
    chunk, size = bytearray(), CHUNK // 16 if end is None else 4 * CHUNK
    while end is None or position < end:
        # Small at first, for those who only look at a file's head.
        wanted, size = size if end is None else min(size, end - position), min(4 * size, 4 * CHUNK)
        chunk += bytes(max(wanted - len(chunk), 0))
        del chunk[stream.readinto(memoryview(chunk)[:wanted]) :]
        if not chunk:
            return
        if not chunk.endswith(b"\n"):
            begins = chunk.rfind(b"\n") + 1
            chunk += stream.readline(MAX_RECORD_BYTES + 1)
            if len(chunk) - begins > MAX_RECORD_BYTES:
                raise file.too_large(f"at byte {position + begins:,}")
        yield position, chunk
        position += len(chunk)


def documents(file: InputFile, stream: io.BufferedIOBase, layout: Layout) -> Iterator[tuple[Any, str]]:
    """Each value of an array, or each object in turn, with its text. Holds about one value at a time."""
    stream.seek(0)
    to_text, decode = getincrementaldecoder("utf-8-sig")().decode, json.JSONDecoder().raw_decode
    text, at, count = "", 0, 0

    def refill() -> bool:
        nonlocal text, at
        if (room := (MAX_RECORD_BYTES if layout == "array" else _MAX_DOCUMENT_BYTES) - (len(text) - at)) < 0:
            raise file.too_large(f"after record {count:,}")
        # An object is often a whole result file, and each failed try at one costs a parse.
        more = stream.read(max(4 * CHUNK, min(3 * (len(text) - at), room), 0 if layout == "array" else 64 * CHUNK))
        text, at = text[at:] + to_text(more, final=not more), 0
        return bool(more)

    def next_mark() -> str:
        nonlocal at
        while (at := _SPACE.match(text, at).end()) == len(text) and refill():  # type: ignore[union-attr]
            pass
        return text[at : at + 1]

    def next_value() -> tuple[Any, str]:
        nonlocal at, count
        while True:
            try:
                value, stop = decode(text, at)
                found = text[at:stop]
                # A number may go on in text that is not yet read.
                if stop < len(text) - 32 or isinstance(value, dict) or not refill():
                    at, count = at + len(found), count + 1
                    return value, found
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(text) - 32
                if not (cut and refill()):
                    raise ValueError("it is cut off" if cut else error.msg.removesuffix(" at")) from None

    try:
        while mark := next_mark():
            if mark != "[":
                yield next_value()
                continue
            at += 1
            while (mark := next_mark()) != "]":
                yield next_value()
                if (mark := next_mark()) not in (",", "]"):
                    raise ValueError("a comma is missing" if mark else "it is cut off")
                at += mark == ","
            at += 1
    except Refused:
        raise
    except (ValueError, RecursionError) as error:
        cause = {UnicodeDecodeError: "it is not UTF-8 text", RecursionError: "it is nested too deeply"}
        raise Refused(
            f"{file.source} can't be read after record {count:,}: {cause.get(type(error), error)}. "
            "Copy it again, mend it, or move it out of the input."
        ) from None


def _only_object(file: InputFile, stream: io.BufferedIOBase, long_lists: Collection[str]) -> dict[str, Any] | None:
    """The object that is all of a file, or None if the file is anything else."""
    stream.seek(0)
    text = bytearray()
    while more := stream.read(4 * CHUNK):
        if b"\n{" in more:
            return None
        text += more if text else more.removeprefix(BOM_UTF8)
        if len(text) > _MAX_DOCUMENT_BYTES:
            raise file.too_large("at its start")
    if len(text) > CHUNK:
        with suppress(ValueError, RecursionError):
            return {
                name: msgspec.json.decode(raw, type=list[msgspec.Raw] if name in long_lists else Any)
                for name, raw in msgspec.json.decode(text, type=dict[str, msgspec.Raw]).items()
            }
    found = read_record(memoryview(text))
    return found if isinstance(found, dict) else None


def values(
    file: InputFile, stream: io.BufferedIOBase, layout: Layout, long_lists: Collection[str] = ()
) -> Iterator[tuple[int, dict[str, Any] | Unreadable]]:
    """Every top-level object, with its line or record number.

    In a large file that is one object, the items of `long_lists` may be left as `msgspec.Raw`, to be parsed in turn.
    """
    may_be_one = layout == "objects" or (layout == "lines" and suffixes(file.path)[0] == "json")
    if may_be_one and (only := _only_object(file, stream, long_lists)) is not None:
        yield 1, only
        return
    if layout != "lines":
        yield from enumerate((as_record(value) for value, _ in documents(file, stream, layout)), 1)
        return
    lines = (line for _, chunk in line_chunks(file, stream, 0, None) for line in io.BytesIO(chunk))
    for row, line in enumerate(lines, 1):
        if (line := line.removeprefix(BOM_UTF8)) and not line.isspace():
            yield row, read_record(line)
