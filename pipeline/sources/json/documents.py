"""JSON whose records are not one a line: arrays, indented objects, and result files that are one object."""

import io
import json
import re
from codecs import BOM_UTF8, getincrementaldecoder
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from pipeline.errors import Refused
from pipeline.sources.files import MAX_RECORD_BYTES, InputFile, suffixes
from pipeline.sources.json.arrays import split_array
from pipeline.sources.json.text import CHUNK, Layout, Unreadable, as_record, line_chunks, read_record
from pipeline.vocabulary import Record

# For a file that is one object, which often holds a whole job's records.
_MAX_DOCUMENT_BYTES = 4 * MAX_RECORD_BYTES
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_decode_value = json.JSONDecoder().raw_decode


class _Value(NamedTuple):
    parsed: Any
    text: str


class _ValueReader:
    """Parses a file's JSON values in turn, holding the text of about one at a time. Bad JSON raises ValueError."""

    def __init__(self, file: InputFile, stream: io.BufferedIOBase, layout: Layout) -> None:
        stream.seek(0)
        self._file = file
        self._stream = stream
        self._is_array = layout == "array"
        self._to_text = getincrementaldecoder("utf-8-sig")().decode
        self._text = ""
        self._position = 0
        self.count = 0

    def _read_more(self) -> bool:
        """False at the end of the file."""
        held = len(self._text) - self._position
        room = (MAX_RECORD_BYTES if self._is_array else _MAX_DOCUMENT_BYTES) - held
        if room < 0:
            raise self._file.too_large(f"after record {self.count:,}")
        # An object is often a whole result file, and each failed try at one costs a parse.
        least = 4 * CHUNK if self._is_array else 64 * CHUNK
        more = self._stream.read(max(least, min(3 * held, room)))
        self._text = self._text[self._position :] + self._to_text(more, final=not more)
        self._position = 0
        return bool(more)

    def _peek(self) -> str:
        """Skip white space. Returns the next character, or nothing at the end of the file."""
        while (found := _NOT_SPACE.search(self._text, self._position)) is None:
            self._position = len(self._text)
            if not self._read_more():
                return ""
        self._position = found.start()
        return found[0]

    def _value(self) -> _Value:
        while True:
            near_the_end = len(self._text) - 32
            try:
                value, stop = _decode_value(self._text, self._position)
            except json.JSONDecodeError as error:
                if not error.msg.startswith("Unterminated") and error.pos <= near_the_end:
                    raise ValueError(error.msg.removesuffix(" at")) from None
                if not self._read_more():
                    raise ValueError("it is cut off") from None
                continue
            text = self._text[self._position : stop]
            # A number may go on in text that is not yet read.
            if stop < near_the_end or isinstance(value, dict) or not self._read_more():
                self._position += len(text)
                self.count += 1
                return _Value(value, text)

    def _array_values(self) -> Iterator[_Value]:
        self._position += len("[")
        while self._peek() != "]":
            yield self._value()
            following = self._peek()
            if following == ",":
                self._position += len(",")
            elif following != "]":
                raise ValueError("a comma is missing" if following else "it is cut off")
        self._position += len("]")

    def __iter__(self) -> Iterator[_Value]:
        while first := self._peek():
            if first == "[":
                yield from self._array_values()
            else:
                yield self._value()


def _parsed_values(file: InputFile, stream: io.BufferedIOBase, layout: Layout) -> Iterator[_Value]:
    """Each value of an array, or each object in turn. Damage refuses the file."""
    reader = _ValueReader(file, stream, layout)
    try:
        yield from reader
    except Refused:
        raise
    except (ValueError, RecursionError) as error:
        causes = {UnicodeDecodeError: "it is not UTF-8 text", RecursionError: "it is nested too deeply"}
        raise Refused(
            f"{file.source} can't be read after record {reader.count:,}: {causes.get(type(error), error)}. "
            "Copy it again, mend it, or move it out of the input."
        ) from None


def _on_one_line(text: bytes) -> bytes:
    """A line break in JSON is never inside a string, so it can go, with the indent that follows it."""
    if b"\n" in text or b"\r" in text:
        return b"".join(map(bytes.lstrip, text.splitlines()))
    return text


def _as_lines(texts: Iterable[bytes]) -> bytes:
    return b"\n".join([*map(_on_one_line, texts), b""])


def as_lines(file: InputFile, stream: io.BufferedIOBase, layout: Layout) -> Iterator[bytes]:
    """A file's values as runs of JSON lines. An array is split without parsing for as long as that works."""
    count = 0
    with suppress(ValueError, RecursionError):
        for items in filter(None, split_array(stream)):
            yield _as_lines(map(bytes, items))
            count += len(items)
        return
    texts: list[bytes] = []
    size = 0
    for value in islice(_parsed_values(file, stream, layout), count, None):
        if size > CHUNK:
            yield _as_lines(texts)
            texts = []
            size = 0
        texts.append(value.text.encode())
        size += len(value.text)
    if texts:
        yield _as_lines(texts)


def _only_object(file: InputFile, stream: io.BufferedIOBase, long_lists: Collection[str]) -> Record | None:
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
) -> Iterator[tuple[int, Record | Unreadable]]:
    """Every top-level object, with its line or record number.

    In a large file that is one object, the items of `long_lists` may be left as `msgspec.Raw`, to be parsed in turn.
    """
    may_be_one = layout == "objects" or (layout == "lines" and suffixes(file.path)[0] == "json")
    only = _only_object(file, stream, long_lists) if may_be_one else None
    if only is not None:
        yield 1, only
    elif layout != "lines":
        yield from enumerate((as_record(value.parsed) for value in _parsed_values(file, stream, layout)), 1)
    else:
        chunks = (chunk for _, chunk in line_chunks(file, stream, 0, None))
        lines = (line.removeprefix(BOM_UTF8) for chunk in chunks for line in io.BytesIO(chunk))
        yield from ((row, read_record(line)) for row, line in enumerate(lines, 1) if line and not line.isspace())
