"""Raw columns as Polars frames, from Python values or from a table."""

import json
import math
from typing import Any

import polars as pl

from pipeline.sources.request import COMPONENTS, Request, component_columns, dig
from pipeline.values import plain
from pipeline.vocabulary import COMPONENT

_EXACT_TYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}


def _text(value: Any) -> str | None:
    """The text that Polars gives the same value in a column of its own type."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value).replace("e-0", "e-")
    if isinstance(value, bool | dict | list):
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str, sort_keys=True)
    return str(value).encode(errors="backslashreplace").decode()


def series(values: list[Any]) -> pl.Series:
    """Values of one type keep it. A mixture becomes text, in which no value is rounded."""
    types = set(map(type, values)) - {type(None)}
    if types - {*_EXACT_TYPES, dict, list}:
        values = [plain(value) for value in values]
        types = set(map(type, values)) - {type(None)}
    if not types:
        return pl.Series(dtype=pl.Null).extend_constant(None, len(values))
    if types == {int, float} and all(abs(value) <= 2**53 for value in values if type(value) is int):
        types = {float}
    if len(types) == 1 and (dtype := _EXACT_TYPES.get(types.pop())):
        try:
            return pl.Series(values, dtype=dtype)
        except (TypeError, OverflowError, UnicodeEncodeError):  # A huge integer, or half a surrogate pair.
            pass
    return pl.Series([_text(value) for value in values], dtype=pl.String)


def top_level(request: Request, names: list[str]) -> list[str]:
    """Those of a table's columns that the request reads."""
    paths = [path for paths in request.paths.values() for path in paths]
    return [name for name in names if any(path == name or path.startswith(f"{name}.") for path in paths)]


def _dig_text(text: str | None, path: str) -> Any:
    try:
        return dig(json.loads(text or "null"), path)
    except (ValueError, RecursionError):
        return None


def column_at(table: pl.DataFrame, path: str) -> pl.Series | None:
    if path in table:
        return table[path]
    head, _, rest = path.partition(".")
    if head not in table:
        return None
    column, (index, _, _) = table[head], rest.partition(".")
    if column.dtype == pl.Struct:
        return column_at(column.struct.unnest(), rest)
    if column.dtype == pl.List and index.removeprefix("-").isdecimal():
        return column_at(column.list.get(int(index), null_on_oob=True).to_frame(index), rest)
    found = series(
        [
            dig(v, rest) if isinstance(v, dict) else _dig_text(v, rest) if isinstance(v, str) else None
            for v in column.to_list()
        ]
    )
    return None if found.dtype == pl.Null else found


def _components(column: pl.Series, names: tuple[str, ...]) -> dict[str, pl.Series]:
    if column.dtype == pl.Struct:
        return {COMPONENT + name: column.struct.field(name) for name in names if name in column.struct.fields}
    return {name: series(values) for name, values in component_columns(column.to_list(), names).items()}


def from_table(table: pl.DataFrame, request: Request) -> dict[str, pl.Series]:
    """The requested columns that a table has."""
    columns: dict[str, pl.Series] = {}
    for name, paths in request.paths.items():
        for path in paths:
            if (column := column_at(table, path)) is not None:
                columns[name] = pl.select(pl.coalesce(columns[name], column)).to_series() if name in columns else column
    if COMPONENTS in columns:
        columns |= _components(columns.pop(COMPONENTS), request.components)
    return columns
