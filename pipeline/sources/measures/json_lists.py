"""Token lists that stay JSON text. Their length and the kind of their values show without parsing them."""

from collections.abc import Iterator
from typing import Any

import msgspec

from pipeline.sources.json.text import parse

# For a shorter text, `bytes.count` is quicker than a call to NumPy.
_LONG = 2048
_validated = msgspec.json.Decoder(msgspec.Raw).decode


def _commas(text: bytes) -> int:
    if len(text) < _LONG:
        return text.count(b",")
    import numpy as np  # Only input with long token lists pays for this import.

    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(",")))


class JsonList:
    """A valid JSON list that holds only numbers, true, false and null."""

    __slots__ = ("_length", "text")

    def __init__(self, text: bytes) -> None:
        self.text = text
        commas = _commas(text)
        self._length = commas + 1 if commas or text.strip(b"[] \t\r\n") else 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        yield from self.tolist()

    def tolist(self) -> Any:
        """The parsed values. Arrays and tensors have the same method."""
        return parse(self.text)


def unparsed(value: Any) -> Any:
    """A token field's value, with each flat list that is JSON text as a `JsonList`.

    The text may be the decoder's `Raw`, or a string as in a CSV cell. Other `Raw` values are parsed.
    """
    if type(value) is msgspec.Raw:
        text = bytes(value)
        is_flat_list = text.startswith(b"[") and b'"' not in text and b"{" not in text and text.find(b"[", 1) < 0
        return JsonList(text) if is_flat_list else parse(text)
    if type(value) is str and value.startswith("["):
        try:
            return unparsed(_validated(value))
        except (ValueError, RecursionError):
            return value
    if type(value) is list and value and type(value[0]) is dict:
        return [
            {name: unparsed(inner) for name, inner in each.items()} if type(each) is dict else each for each in value
        ]
    return value
