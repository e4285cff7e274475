"""Raw columns for the trip between processes, on which pickling them would take as long as the reading did."""

from array import array
from contextlib import suppress
from typing import Any

import msgspec

_SEPARATOR = "\0"
# Text joined by _SEPARATOR, integers, MessagePack, or the values as they are.
Column = str | array | bytes | list[Any]  # type: ignore[type-arg]


def _pack(values: list[Any]) -> Column:
    try:
        with suppress(TypeError):
            text = _SEPARATOR.join(values)
            if text.count(_SEPARATOR) == len(values) - 1 and (text.isascii() or text.encode()):
                return text
        if type(values[0]) is int and set(map(type, values)) == {int}:
            return array("q", values)
        return msgspec.msgpack.encode(values)
    except (OverflowError, UnicodeEncodeError, RecursionError):
        return values


class Packed:
    def __init__(self, columns: dict[str, list[Any]], height: int) -> None:
        self.columns, self.height = {name: _pack(values) for name, values in columns.items()}, height

    def values(self, name: str) -> list[Any]:
        match self.columns.get(name):
            case None:
                return [None] * self.height
            case str() as text:
                return text.split(_SEPARATOR)
            case bytes() as packed:
                return msgspec.msgpack.decode(packed, type=list)
            case other:
                return list(other)
