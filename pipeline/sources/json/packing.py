"""Raw columns for the trip between processes, on which pickling them would take as long as the reading did."""

from array import array
from collections.abc import Mapping
from typing import Any

import msgspec

SEPARATOR = "\0"
# Text joined by SEPARATOR, integers, MessagePack, or the values as they are.
Column = str | array | bytes | list[Any]  # type: ignore[type-arg]


def _as_joined_text(values: list[Any]) -> str | None:
    """None unless every value is text without the separator."""
    try:
        text = SEPARATOR.join(values)
    except TypeError:
        return None
    if not text.isascii():
        text.encode()  # Raises at half a surrogate pair.
    return text if text.count(SEPARATOR) == len(values) - 1 else None


def _pack(values: "list[Any] | array[int]") -> Column:
    if isinstance(values, array):
        return values
    try:
        text = _as_joined_text(values)
        if text is not None:
            return text
        if type(values[0]) is int and set(map(type, values)) == {int}:
            return array("q", values)
        return msgspec.msgpack.encode(values)
    except (OverflowError, UnicodeEncodeError, RecursionError):
        return values


class PackedColumns:
    """Columns of one height, each in the most compact form that its values allow."""

    def __init__(self, columns: Mapping[str, "list[Any] | array[int]"], height: int) -> None:
        self.columns = {name: _pack(values) for name, values in columns.items()}
        self.height = height

    def values(self, name: str) -> list[Any]:
        """A column's values, or nulls if there is no such column."""
        match self.columns.get(name):
            case None:
                return [None] * self.height
            case str() as text:
                return text.split(SEPARATOR)
            case bytes() as packed:
                return msgspec.msgpack.decode(packed, type=list)
            case other:
                return list(other)
