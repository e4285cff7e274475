"""Records that were submitted to a gate as dicts, and may hold any Python value."""

from collections.abc import Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import polars as pl

from pipeline.forks import refuse_forked_child
from pipeline.sources.field_types import FieldTypes
from pipeline.sources.json.text import parse
from pipeline.sources.request import dig
from pipeline.trainers.records import Columns
from pipeline.trainers.records.tables import with_added_columns_last
from pipeline.values import as_json, plain
from pipeline.vocabulary import Record

# JSON has a usual form for each of these.
_SCALARS = (str, int, float, type(None), bytes, date, time, Decimal, UUID)


def _has_json_form(value: Any) -> bool:
    """False for a value that holds something like an image or a dataclass, of which JSON would keep only a label."""
    if isinstance(value, _SCALARS):
        return True
    if isinstance(value, list | tuple):
        return all(map(_has_json_form, value))
    if isinstance(value, Mapping):
        return all(map(_has_json_form, value.values()))
    return plain(value) is not value


def _as_json_values(values: list[Any]) -> list[Any] | None:
    """The values with arrays, tuples, times and the like as JSON would have them. None if JSON has no form for one."""
    try:
        return parse(as_json(values).encode()) if _has_json_form(values) else None
    except (TypeError, ValueError, RecursionError):  # A key that JSON can't have, or a value that holds itself.
        return None


class DictRecords:
    """See `BatchRecords`. The dicts' values are handed over as they are, never copied."""

    def __init__(self, records: list[Record], columns: Columns) -> None:
        self._columns = columns
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def __reduce__(self) -> tuple[type["DictRecords"], tuple[list[Record], Columns]]:
        # Without the cached frame, whose Object columns can't be pickled.
        return DictRecords, (self._records, self._columns)

    def select(self, paths: Mapping[str, str]) -> list[Record]:
        """The value at each path, as it was submitted."""
        return [
            {name: dig(record, path) if "." in path else record.get(path) for name, path in paths.items()}
            for record in self._records
        ]

    def dicts(self, positions: Sequence[int]) -> list[Record]:
        """New dicts that hold the submitted values."""
        return [dict(self._records[position]) for position in positions]

    def frame(self, positions: Sequence[int]) -> pl.DataFrame:
        """A field that JSON has no form for is an Object column of the submitted values."""
        refuse_forked_child()
        return self._whole_frame[pl.Series(positions, dtype=pl.UInt32)]

    @cached_property
    def _whole_frame(self) -> pl.DataFrame:
        records = [{str(name): value for name, value in record.items()} for record in self._records]
        as_submitted = FieldTypes(self._columns)
        as_submitted.observe(records)
        object_columns = []
        for name in as_submitted.json_text_fields:
            values = [record.get(name) for record in records]
            json_values = _as_json_values(values)
            if json_values is None:
                object_columns.append(pl.Series(name, values, dtype=pl.Object))
            for record, value in zip(records, json_values or [None] * len(records), strict=True):
                record[name] = value
        types = as_submitted
        if as_submitted.json_text_fields:
            types = FieldTypes(self._columns)
            types.observe(records)
        return with_added_columns_last(types.frame(records).with_columns(object_columns))
