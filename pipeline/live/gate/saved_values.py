"""Submitted records in a state file, such that they come back as the Python values that they were.

This is not pickle, because a state file may be somebody else's. Reading imports nothing that the file names, and
calls no constructor of the user's: an object is rebuilt only if its class is loaded already, by setting attributes.

A value that JSON has no form for is written as `{"@": [tag, content]}`.
"""

import datetime
import json
import sys
import warnings
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from enum import Enum
from io import BytesIO
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl
from msgspec import Struct
from pydantic import BaseModel

from pipeline.errors import Refused
from pipeline.live.gate.copies import JSON_SCALARS, Submitted, is_tensor
from pipeline.values import plain

_TAG = "@"
_COLLECTIONS: dict[str, type[Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}
# Types whose `str` gives the whole value, and how each is read back.
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": Decimal,
    "UUID": UUID,
    "complex": complex,
}
_TEXT_TYPES = (datetime.datetime, datetime.date, datetime.time, Decimal, UUID, complex)


class SavedRecords(Struct, omit_defaults=True):
    """A table in Arrow's stream format, or a list of records as tagged JSON."""

    table: bytes | None = None
    records: str = "[]"


def encode_table(table: pl.DataFrame) -> bytes:
    """A table with its exact types."""
    return table.write_ipc_stream(None, compression="zstd").getvalue()


def decode_table(content: bytes) -> pl.DataFrame:
    """The table that `encode_table` was given."""
    return pl.read_ipc_stream(content)


def save_records(records: Submitted) -> SavedRecords:
    """The stored form of some records. Warns of each kind of value that can't come back as it is."""
    if isinstance(records, pl.DataFrame):
        return SavedRecords(table=encode_table(records))
    return SavedRecords(records=json.dumps(list(map(_encode_record, records)), separators=(",", ":")))


def load_records(saved: SavedRecords) -> Submitted:
    """The records that `save_records` was given. Raises `Refused` if the class of some value is not loaded."""
    if saved.table is not None:
        return decode_table(saved.table)
    records: list[Any] = json.loads(saved.records, object_hook=_decode)
    return records


def _tagged(tag: str, content: object) -> object:
    return {_TAG: [tag, content]}


def _base64(content: bytes | bytearray) -> str:
    return b64encode(content).decode()


def _loaded_class(module: str, name: str) -> type | None:
    """A class by its name. Looking in `vars` keeps a lazy module from importing anything."""
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _is_plain_class(kind: Any) -> bool:
    """Whether an instance is no more than its attributes, and runs no code when it is dropped."""
    return kind.__new__ is object.__new__ and not hasattr(kind, "__del__")


def _attributes(value: Any) -> dict[str, Any] | None:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, BaseModel):
        return dict(value)
    return getattr(value, "__dict__", None)


def _encode_record(record: dict[Any, Any]) -> object:
    try:
        return _encode(record)
    except Exception:  # Some value holds itself, or raises when it is read. The other fields must not suffer.
        return _tagged("dict", [[_encode_field(name), _encode_field(value)] for name, value in record.items()])


def _encode_field(value: Any) -> object:
    try:
        return _encode(value)
    except Exception:
        return _inexact(value, object.__repr__(value))


def _encode(value: Any) -> object:
    kind = type(value)
    if kind in JSON_SCALARS:
        return value
    if kind is list:
        return value if JSON_SCALARS.issuperset(map(type, value)) else list(map(_encode, value))
    if isinstance(value, Mapping):
        if _TAG not in value and set(map(type, value)) <= {str}:
            return {key: _encode(item) for key, item in value.items()}
        return _tagged("dict", [[_encode(key), _encode(item)] for key, item in value.items()])
    if kind in _COLLECTIONS.values():
        return _tagged(kind.__name__, list(map(_encode, value)))
    if kind in _TEXT_TYPES:
        return _tagged(kind.__name__, str(value))
    if kind in (bytes, bytearray):
        return _tagged(kind.__name__, _base64(value))
    if kind is datetime.timedelta:
        return _tagged("timedelta", [value.days, value.seconds, value.microseconds])
    if isinstance(value, PurePath):
        return _tagged("path", str(value))
    return _encode_media(value) or _encode_instance(value)


def _encode_media(value: Any) -> object | None:
    """An array, a tensor or a Pillow image. None for anything else."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return _tagged("objects", [value.shape, _encode(value.ravel().tolist())])
    if isinstance(value, np.ndarray | np.generic):
        content = BytesIO()
        np.save(content, value, allow_pickle=False)
        return _tagged("array" if isinstance(value, np.ndarray) else "number", _base64(content.getvalue()))
    if is_tensor(value):
        dtype = str(value.dtype).removeprefix("torch.")
        # NumPy lacks the narrowest floats, and float32 holds them exactly.
        exact = value.float() if dtype.startswith(("bfloat", "float8")) else value
        return _tagged("tensor", [dtype, _encode(exact.numpy(force=True))])
    if type(value).__module__.startswith("PIL.") and hasattr(value, "getpalette"):
        return _tagged("image", [value.mode, value.size, _base64(value.tobytes()), value.getpalette()])
    return None


def _encode_instance(value: Any) -> object:
    kind = type(value)
    name = [kind.__module__, kind.__qualname__]
    attributes = _attributes(value)
    if _loaded_class(*name) is kind:
        if isinstance(value, Enum) and value.name in kind.__members__:
            return _tagged("instance", [*name, value.name])
        if isinstance(value, tuple):
            return _tagged("instance", [*name, _encode(list(value))])
        if attributes is not None and _is_plain_class(kind):
            return _tagged("instance", [*name, _encode(attributes)])
    simpler = attributes if is_dataclass(value) else plain(value)
    return _inexact(value, str(value) if simpler is value else _encode(simpler))


def _inexact(value: Any, stand_in: object) -> object:
    form = "text" if isinstance(stand_in, str) else "plain data"
    warnings.warn(
        f"A held record has a {type(value).__qualname__} that can't be saved exactly, so a restored gate will hand it "
        f"over as {form}. Use plain data, an array, or a dataclass that is defined at the top of a module.",
        stacklevel=2,
    )
    return stand_in


def _decode(stored: dict[str, Any]) -> Any:
    if _TAG not in stored:
        return stored
    tag, content = stored[_TAG]
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](content)
    return (_FROM_TEXT.get(tag) or _DECODERS[tag])(content)


def _decode_array(content: str) -> Any:
    return np.load(BytesIO(b64decode(content)), allow_pickle=False)


def _decode_objects(content: list[Any]) -> Any:
    shape, items = content
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _decode_tensor(content: list[Any]) -> Any:
    import torch

    dtype, array = content
    return torch.from_numpy(array).to(vars(torch)[dtype])


def _decode_image(content: list[Any]) -> Any:
    from PIL import Image

    mode, size, pixels, palette = content
    image = Image.frombytes(mode, tuple(size), b64decode(pixels))
    if palette:
        image.putpalette(palette)
    return image


def _decode_instance(content: list[Any]) -> Any:
    module, name, state = content
    kind = _loaded_class(module, name)
    if kind is None:
        raise Refused(
            f"A saved record holds a {name} of the module {module}, and Admit imports nothing that only a file names. "
            "If you trust that module, import it before Gate.restore."
        )
    if issubclass(kind, Enum):
        return kind[state]
    if not _is_plain_class(kind) and (not issubclass(kind, tuple) or hasattr(kind, "__del__")):
        raise ValueError(f"{name} is not a class of plain data")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, state)
    if issubclass(kind, BaseModel):
        return kind.model_construct(**state)
    instance: object = object.__new__(kind)
    if is_dataclass(kind):
        for field in fields(kind):
            object.__setattr__(instance, field.name, state[field.name])
    else:
        vars(instance).update(state)
    return instance


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "dict": dict,
    "bytes": b64decode,
    "bytearray": lambda content: bytearray(b64decode(content)),
    "timedelta": lambda content: datetime.timedelta(*content),
    "path": Path,
    "array": _decode_array,
    "number": lambda content: _decode_array(content)[()],
    "objects": _decode_objects,
    "tensor": _decode_tensor,
    "image": _decode_image,
    "instance": _decode_instance,
}
