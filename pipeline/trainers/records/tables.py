"""Records in a Polars frame: from Parquet, or submitted to a gate as a table."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import polars as pl

from pipeline.conversations.messages import from_json_text
from pipeline.forks import refuse_forked_child
from pipeline.sources.json.text import parse
from pipeline.sources.raw import column_at
from pipeline.sources.request import dig
from pipeline.vocabulary import ADDED_COLUMNS, TOKEN_FIELDS, Record


def with_added_columns_last(table: pl.DataFrame) -> pl.DataFrame:
    """The table as `admitted/` lays it out. `advantage` is a float even where it is null throughout."""
    added = table.select(ADDED_COLUMNS).cast({"advantage": pl.Float64})
    return table.drop(ADDED_COLUMNS).with_columns(added)


def _holds_numbers(dtype: Any) -> bool:
    """Whether the type is a list of numbers, or is made of such lists as `sequences` is."""
    if dtype == pl.Struct:
        return any(_holds_numbers(field.dtype) for field in dtype.fields)
    if dtype == pl.List:
        return bool(_is_number(dtype.inner) or _holds_numbers(dtype.inner))
    return False


def _is_number(dtype: Any) -> bool:
    return bool(dtype.is_float() or dtype == pl.Boolean or (dtype.is_integer() and dtype != pl.Int128))


def _with_arrays(column: pl.Series) -> list[Any]:
    """The column as Python values, but with each list of numbers as a view of one NumPy array."""
    if not _holds_numbers(column.dtype):
        return column.to_list()
    if column.dtype == pl.Struct:
        return _rows({field.name: _with_arrays(field) for field in column.struct.unnest()}, len(column))
    lengths = column.list.len().to_list()
    items = column.explode(empty_as_null=False, keep_nulls=False)
    flat = items.to_numpy() if _is_number(items.dtype) else _with_arrays(items)
    bounds = pairwise(accumulate((length or 0 for length in lengths), initial=0))
    return [None if length is None else flat[start:end] for length, (start, end) in zip(lengths, bounds, strict=True)]


def _without_null_keys(column: pl.Series) -> list[Any]:
    """The column as Python values. A struct has the keys of every row, so its nulls are taken for absent keys."""

    def pruned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: pruned(inner) for key, inner in value.items() if inner is not None}
        return [pruned(item) for item in value] if isinstance(value, list) else value

    return [pruned(value) for value in column.to_list()] if column.dtype.is_nested() else column.to_list()


def _rows(columns: dict[str, list[Any]], height: int) -> list[Record]:
    rows: list[Record] = [{} for _ in range(height)]
    for name, values in columns.items():
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return rows


class TableRecords:
    """See `BatchRecords`. `json_text_fields` are the columns in which Admit stored each value as JSON text."""

    def __init__(self, table: pl.DataFrame, json_text_fields: Collection[str] = ()) -> None:
        refuse_forked_child()
        self._table = table
        self._height = table.height
        self._json_text_fields = json_text_fields

    def __len__(self) -> int:
        return self._height

    def select(self, paths: Mapping[str, str]) -> list[Record]:
        """The value at each path. No token becomes a Python object."""
        refuse_forked_child()
        values = {}
        for name, path in paths.items():
            head, _, rest = path.partition(".")
            if rest and path not in self._table and self._table.schema.get(head) == pl.String:
                values[name] = [dig(from_json_text(text), rest) for text in self._table[head]]
                continue
            if path in self._json_text_fields:
                values[name] = [from_json_text(text) for text in self._table[path]]
                continue
            column = column_at(self._table, path)
            if column is not None:
                values[name] = _with_arrays(column) if name in TOKEN_FIELDS else _without_null_keys(column)
        return _rows(values, len(self))

    def dicts(self, positions: Sequence[int]) -> list[Record]:
        """The rows, with what was stored as JSON text decoded again."""
        records = self.frame(positions).to_dicts()
        for name in self._json_text_fields:
            for record in records:
                if record.get(name) is not None:
                    record[name] = parse(record[name].encode())
        return records

    def frame(self, positions: Sequence[int]) -> pl.DataFrame:
        """The rows at these positions, which are in ascending order."""
        refuse_forked_child()
        if len(positions) == len(self):
            return self._table
        return self._table[pl.Series(positions, dtype=pl.UInt32)]
