"""Lists of numbers that stay JSON text until their values are needed.

Token lists are most of a record. A rank needs only the lengths of those in other ranks' shares.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

# Once its brackets are set aside, valid JSON with none of these is a flat list of numbers.
_NOT_NUMBERS = b'["{ntfE'
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")
# Any number with fewer digits in a row is exact as a float too.
_TOO_MANY_DIGITS = b"0" * 16


class JsonNumbers:
    """A flat, non-empty JSON list of finite numbers. `is_whole` says that all are written as integers."""

    __slots__ = ("_length", "is_whole", "text")

    def __init__(self, text: bytes, is_whole: bool) -> None:
        self.text = text
        self.is_whole = is_whole
        self._length = text.count(b",") + 1

    @classmethod
    def of(cls, text: bytes) -> "JsonNumbers | None":
        """From valid JSON. None unless its characters alone show that it is such a list."""
        if not text.startswith(b"[") or any(text.find(character, 1) >= 0 for character in _NOT_NUMBERS):
            return None
        if text[1:].lstrip().startswith(b"]"):
            return None
        has_exponents = b"e" in text
        # Only a positive exponent can overflow to infinity.
        if has_exponents and text.count(b"e") != text.count(b"e-"):
            return None
        is_whole = not has_exponents and b"." not in text
        if is_whole and _TOO_MANY_DIGITS in text.translate(_DIGITS_AS_ZERO):
            return None
        return cls(text, is_whole)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[float]:
        return iter(self.tolist())

    def __contains__(self, value: object) -> bool:
        return value in self.tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.fromiter(self.tolist(), dtype or (np.int64 if self.is_whole else np.float64), self._length)

    def tolist(self) -> list[float]:
        """The numbers, decoded afresh."""
        numbers: list[float] = msgspec.json.decode(self.text)
        return numbers
