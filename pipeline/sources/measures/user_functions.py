"""Calling a user's measure function on each record."""

import math
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pipeline.config.functions import function_name, load_function
from pipeline.values import copy_containers, plain
from pipeline.vocabulary import Record

_LONGEST_FAULT = 200


class Measured(NamedTuple):
    """For each record, the function's value, or else why it gave none."""

    values: list[Any]
    faults: list[str | None]


def _load(name: str, working_folder: str) -> Callable[[Record], Any]:
    """A worker on Ray doesn't start in the folder from which the user named the function."""
    if name.rpartition(":")[0].endswith(".py"):
        return load_function(os.path.join(working_folder, os.path.expanduser(name)))
    if working_folder not in sys.path:
        sys.path.append(working_folder)
    return load_function(name)


def _as_column_value(value: Any) -> Any:
    """Raises TypeError unless the value is a number, a boolean, text or None. NaN and infinity become None."""
    value = plain(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    raise TypeError(f"it returned a {type(value).__name__}, not a number, a boolean or text")


def call_on_each(name: str, working_folder: str, records: Iterable[Record], *, disposable: bool) -> Measured:
    """Call the function that `measures` names. It may change its argument, so it gets a copy of each record.

    The values of `disposable` records are never read again, which saves copying them.
    """
    copy = dict if disposable else copy_containers
    function = _load(name, working_folder)
    measured = Measured([], [])
    for record in records:
        try:
            value = _as_column_value(function(copy(record)))
        except (Exception, SystemExit) as error:
            fault = f"the measure {function_name(name)} failed with {type(error).__name__}: {error}"
            measured.values.append(None)
            measured.faults.append(fault[:_LONGEST_FAULT])
        else:
            measured.values.append(value)
            measured.faults.append(None)
    return measured
