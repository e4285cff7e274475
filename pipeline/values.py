"""Users' Python values: copying them, and writing those that JSON has no form for."""

import base64
import json
from collections.abc import Mapping
from datetime import date, time
from enum import Enum
from typing import Any


def plain(value: Any) -> Any:
    """NumPy and Torch values, enums and pydantic models as Python's own, and pandas' missing values as None."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", exclude_none=True)
    return value.value if isinstance(value, Enum) else value


def copy_containers(value: Any) -> Any:
    """A value whose dicts and lists are new, at every depth. Whatever else they hold is shared."""
    if type(value) is dict:
        return {key: copy_containers(item) for key, item in value.items()}
    if type(value) is list:
        return value.copy() if {dict, list}.isdisjoint(map(type, value)) else list(map(copy_containers, value))
    return value


def escape_surrogates(text: str) -> str:
    """Text that can be encoded as UTF-8. Half a surrogate pair, which can't, becomes the escape that JSON uses."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _beyond_json(value: Any) -> Any:
    simpler = plain(value)
    if simpler is not value:
        return simpler
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def as_json(value: Any) -> str:
    """JSON text for any value: times in ISO 8601, bytes in base64, NaN as Python writes it."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_beyond_json)
    return escape_surrogates(text)
