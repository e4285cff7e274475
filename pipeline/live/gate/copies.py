"""A gate's own copy of what it is given, so that the caller may reuse any list, array or table afterwards."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import polars as pl

from pipeline.sources.memory import take

# Records as one call gave them: a table, or a list of whatever it held.
Submitted = pl.DataFrame | list[Any]

JSON_SCALARS = frozenset({str, int, float, bool, type(None)})


def is_tensor(value: object) -> bool:
    """Whether this is a Torch tensor. Torch is not imported to find out."""
    return type(value).__module__.startswith("torch") and hasattr(value, "detach")


def _copy_object(value: Any) -> Any:
    """Copy data, such as an array, an image or a dataclass. An object equal only to itself is a handle, and stays."""
    if is_tensor(value):
        return value.detach().clone()
    kind: Any = type(value)
    if kind.__eq__ is object.__eq__:
        return value
    try:
        return deepcopy(value)
    except Exception:  # It holds something that can't be copied, such as a lock.
        return value


def _copy(value: Any) -> Any:
    kind = type(value)
    if kind in JSON_SCALARS:
        return value
    if kind is dict:
        if JSON_SCALARS.issuperset(map(type, value.values())):
            return value.copy()
        return {key: _copy(item) for key, item in value.items()}
    if kind is list:
        return value.copy() if JSON_SCALARS.issuperset(map(type, value)) else list(map(_copy, value))
    return _copy_object(value)


def _copy_record(record: Any) -> Any:
    if type(record) is not dict:
        if not isinstance(record, Mapping):
            return record
        record = dict(record)
    try:
        return _copy(record)
    except RecursionError:  # Some value holds itself.
        return {name: _copy_object(value) for name, value in record.items()}


def own_copy(records: Any) -> Submitted:
    """A copy of a table or of a list of dicts that shares no changeable data with it."""
    taken = records if type(records) is list else take(records)
    if isinstance(taken, pl.DataFrame):
        if pl.Object not in taken.dtypes:
            # Gathering copies. A table may be a view of the caller's NumPy arrays.
            return taken[np.arange(taken.height)]
        taken = taken.to_dicts()
    return list(map(_copy_record, taken))
