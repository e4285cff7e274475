"""Finding many short JSON lines at once, where finding each in turn would take as long as decoding it."""

from typing import Any, NamedTuple

import numpy as np


class ObjectLines(NamedTuple):
    """Two arrays of 64-bit offsets, with an entry for each line."""

    starts: Any
    closing_braces: Any


def find_object_lines(chunk: bytes) -> ObjectLines | None:
    """Where the lines lie, if each begins with `{` and ends with `}` and a line break.

    No JSON value can then reach over two lines, since a comma would have to part those braces.
    """
    if not chunk.endswith(b"\n"):
        return None
    text = np.frombuffer(chunk, np.uint8)
    line_breaks = np.flatnonzero(text == ord("\n")).astype(np.int64, copy=False)
    starts = np.concatenate(([0], line_breaks[:-1] + 1))
    closing_braces = line_breaks - (2 if chunk.endswith(b"\r\n") else 1)
    if chunk.endswith(b"\r\n") and not (text[line_breaks - 1] == ord("\r")).all():
        return None
    if (text[starts] == ord("{")).all() and (text[closing_braces] == ord("}")).all():
        return ObjectLines(starts, closing_braces)
    return None
