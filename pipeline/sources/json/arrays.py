"""Splitting a JSON array into its records without parsing them.

Records mostly open alike, which gives a guess at where one does. The guess holds if all before it is a valid array.
"""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from pipeline.sources.files import MAX_RECORD_BYTES
from pipeline.sources.json.text import CHUNK

# An array's bracket, then its first record's indent, brace and first key.
_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?[ \t\r\n]*\[(\s*\{\s*"[^"]*")')
_GUESSES = 8
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


def _leading_items(text: bytes, opening: bytes) -> tuple[list[msgspec.Raw], int]:
    """The whole items that `text` begins with, and where the next begins. Raises ValueError if no guess holds."""
    start = len(text)
    for _ in range(_GUESSES):
        start = text.rfind(opening, 1, start)
        if start < 0:
            return [], 0
        comma = text.rfind(b",", 0, start)
        if comma > 0 and not text[comma + 1 : start].strip(b" \t\r\n"):
            with suppress(ValueError):
                return _split(b"".join((b"[", memoryview(text)[:comma], b"]"))), start
    raise ValueError("no guess at the start of a record holds")


def split_array(stream: io.BufferedIOBase) -> Iterator[list[msgspec.Raw]]:
    """An array's items, checked but not parsed. Raises ValueError at anything but alike records in strict JSON."""
    stream.seek(0)
    text = stream.read(CHUNK)
    opening = _OPENING.match(text)
    if not opening:
        raise ValueError("it is not an array of objects")
    text = text[opening.start(1) :]
    while more := stream.read(max(CHUNK, len(text))):
        items, rest = _leading_items(text, opening[1])
        yield items
        text = text[rest:] + more
        if len(text) > MAX_RECORD_BYTES // 4:
            raise ValueError("its records don't open alike")
    yield _split(b"[" + text)
