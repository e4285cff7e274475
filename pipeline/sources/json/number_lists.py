"""Token lists that stay JSON text until their values are needed.

They are most of a record, and their length and the kind of their values show without parsing them.
"""

from collections.abc import Iterator
from typing import Any, Self

import msgspec

from pipeline.sources.json.text import parse

# For a shorter text, `bytes.count` is quicker than a call to NumPy.
_LONG = 2048
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
# Any number with fewer digits in a row is exact as a float too.
_TOO_MANY_DIGITS = b"0" * 16
_validated = msgspec.json.Decoder(msgspec.Raw).decode


def _commas(text: bytes) -> int:
    if len(text) < _LONG:
        return text.count(b",")
    import numpy as np  # A worker pays for this import only if its input has long token lists.

    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(",")))


def _is_flat_list(text: bytes) -> bool:
    return text.startswith(b"[") and b'"' not in text and b"{" not in text and text.find(b"[", 1) < 0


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
        """The values, parsed afresh. Arrays and tensors have the same method."""
        return parse(self.text)


class JsonNumbers(JsonList):
    """A JSON list of one or more finite numbers. `is_whole` says that all are written as integers."""

    __slots__ = ("is_whole",)

    def __init__(self, text: bytes, is_whole: bool) -> None:
        super().__init__(text)
        self.is_whole = is_whole

    @classmethod
    def of(cls, text: bytes) -> Self | None:
        """From valid JSON. None unless its characters alone show that it is such a list."""
        # These are in null, true, false and a rare form of exponent.
        if not _is_flat_list(text) or any(letter in text for letter in b"ntfE"):
            return None
        exponents = text.split(b"e")[1:]
        # Only a positive exponent can overflow to infinity.
        if not all(exponent.startswith(b"-") for exponent in exponents):
            return None
        is_whole = not exponents and b"." not in text
        if is_whole and _TOO_MANY_DIGITS in text.translate(_DIGITS_AS_ZERO):
            return None
        return cls(text, is_whole) or None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy as np

        return np.fromiter(self.tolist(), dtype or (np.int64 if self.is_whole else np.float64), self._length)


def unparsed(value: Any) -> Any:
    """A token field's value, with each flat list that is JSON text as a `JsonList`.

    The text may be the decoder's `Raw`, or a string as in a CSV cell. Other `Raw` values are parsed.
    """
    if type(value) is msgspec.Raw:
        text = bytes(value)
        return JsonList(text) if _is_flat_list(text) else parse(text)
    if type(value) is str and value.startswith("["):
        try:
            return unparsed(_validated(value))
        except (ValueError, RecursionError):
            return value
    if type(value) is list and value and type(value[0]) is dict:
        return list(map(_unparsed_sequence, value))
    return value


def _unparsed_sequence(sequence: Any) -> Any:
    return {name: unparsed(value) for name, value in sequence.items()} if type(sequence) is dict else sequence
