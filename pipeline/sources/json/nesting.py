"""The limit on nesting. Python's own differs between versions, and lets through what later readers can't take."""

import re
from itertools import accumulate

MAX_DEPTH = 500
TOO_DEEP = f"it is nested too deeply; Admit's limit is {MAX_DEPTH} levels"
_STRIDE = 64
_CLOSERS_ALIKE = bytes.maketrans(b"}", b"]")
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_OTHERS = bytes(set(range(256)) - set(b"[]{}"))


def may_be_too_deep(text: bytes) -> bool:
    """Whether a long run of brackets closes somewhere. Looks at one byte in 64, so it is nearly free."""
    return b"]" * (MAX_DEPTH // _STRIDE) in text[::_STRIDE].translate(_CLOSERS_ALIKE)


def is_too_deep(record: bytes) -> bool:
    """Whether a record's JSON text is nested past the limit."""
    if not may_be_too_deep(record):
        return False
    brackets = _STRINGS.sub(b"", record).translate(None, _OTHERS)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0) > MAX_DEPTH
