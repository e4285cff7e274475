"""JSON whose records are not one a line: arrays, indented objects, and result files that are one object."""

import io
import json
import re
from codecs import BOM_UTF8, getincrementaldecoder
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec

from pipeline.errors import Refused
from pipeline.sources.files import MAX_RECORD_BYTES, InputFile, suffixes
from pipeline.sources.json.text import CHUNK, Layout, Unreadable, as_record, line_chunks, read_record

# For a file that is one object, which often holds a whole job's records.
_MAX_DOCUMENT_BYTES = 4 * MAX_RECORD_BYTES
_SPACE = re.compile(r"[ \t\r\n]*")
# An array's bracket, then its first record's indent, brace and first key.
_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?[ \t\r\n]*\[(\s*\{\s*"[^"]*")')
_GUESSES = 8
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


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


def _leading_items(text: bytes, opening: bytes) -> tuple[list[msgspec.Raw], int]:
    """The whole items that `text` begins with, and where the next begins. Raises ValueError if no guess holds.

    Records mostly open alike, which gives a guess at where one does. It holds if all before it parses as an array.
    """
    start = len(text)
    for _ in range(_GUESSES):
        if (start := text.rfind(opening, 1, start)) < 0:
            return [], 0
        if (comma := text.rfind(b",", 0, start)) > 0 and not text[comma + 1 : start].strip(b" \t\r\n"):
            with suppress(ValueError):
                return _split(b"".join((b"[", memoryview(text)[:comma], b"]"))), start
    raise ValueError


def _array_items(stream: io.BufferedIOBase) -> Iterator[list[msgspec.Raw]]:
    """An array's items, checked but not parsed. Raises ValueError at anything but alike records in strict JSON."""
    stream.seek(0)
    if not (found := _OPENING.match(text := stream.read(CHUNK))):
        raise ValueError
    text = text[found.start(1) :]
    while more := stream.read(max(CHUNK, len(text))):
        items, rest = _leading_items(text, found[1])
        yield items
        if len(text := text[rest:] + more) > MAX_RECORD_BYTES // 4:
            raise ValueError
    yield _split(b"[" + text)


def _as_lines(texts: list[bytes]) -> bytes:
    """A line break in JSON is never inside a string, so it can go, with the indent that follows it."""
    return b"\n".join(
        [*(b"".join(map(bytes.lstrip, t.splitlines())) if b"\n" in t or b"\r" in t else t for t in texts), b""]
    )


def as_lines(file: InputFile, stream: io.BufferedIOBase, layout: Layout) -> Iterator[bytes]:
    """What `documents` gives, as runs of JSON lines. An array is split without parsing for as long as that works."""
    count = 0
    with suppress(ValueError, RecursionError):
        for items in filter(None, _array_items(stream)):
            yield _as_lines(list(map(bytes, items)))
            count += len(items)
        return
    texts: list[bytes] = []
    size = 0
    for _, text in islice(documents(file, stream, layout), count, None):
        if size > CHUNK:
            yield _as_lines(texts)
            texts, size = [], 0
        texts.append(text.encode())
        size += len(text)
    if texts:
        yield _as_lines(texts)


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
