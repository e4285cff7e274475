"""The requested fields of a table, as raw columns: found by their paths, but not yet checked or typed."""

from typing import Any

import polars as pl

from pipeline.conversations.messages import from_json_text
from pipeline.sources.field_types import deciding_column, with_common_types
from pipeline.sources.raw_dicts import component_columns
from pipeline.sources.request import COMPONENTS, Request, dig, is_index
from pipeline.vocabulary import COMPONENT


def object_column(values: list[Any]) -> pl.Series:
    """A column of Python values, as they are."""
    return pl.Series(values, dtype=pl.Object)


def _without_extension(column: pl.Series) -> pl.Series:
    """An extension type, such as Arrow's JSON or tensor, only labels the type that holds its values."""
    return column.ext.storage() if isinstance(column.dtype, pl.BaseExtension) else column


def column_at(table: pl.DataFrame, path: str) -> pl.Series | None:
    """The column at a dotted path, or None if there is none. Values from inside JSON text are Python objects."""
    if path in table:
        return _without_extension(table[path])
    head, _, rest = path.partition(".")
    if head not in table:
        return None
    column = _without_extension(table[head])
    if column.dtype == pl.Struct:
        return column_at(column.struct.unnest(), rest)
    index = rest.partition(".")[0]
    if column.dtype == pl.List and is_index(index):
        return column_at(column.list.get(int(index), null_on_oob=True).to_frame(index), rest)
    values = [dig(from_json_text(value), rest) for value in column.to_list()]
    return None if all(value is None for value in values) else object_column(values)


def _scalars(column: pl.Series) -> pl.Series:
    """Python objects and maps get a type that the stages can work with."""
    return deciding_column(column.to_list()) if column.dtype in (pl.Object, pl.Map) else column


def _first_with_a_value(columns: list[pl.Series]) -> pl.Series:
    if len(columns) == 1:
        return columns[0]
    alike = with_common_types([column.to_frame("value") for column in columns])
    return pl.select(pl.coalesce(table["value"] for table in alike)).to_series()


def _components(column: pl.Series, names: tuple[str, ...]) -> dict[str, pl.Series]:
    if column.dtype == pl.Struct:
        return {COMPONENT + name: column.struct.field(name) for name in names if name in column.struct.fields}
    return {name: deciding_column(values) for name, values in component_columns(column.to_list(), names).items()}


def from_table(table: pl.DataFrame, request: Request) -> dict[str, pl.Series]:
    """The requested columns that a table has."""
    columns: dict[str, pl.Series] = {}
    for name, paths in request.paths.items():
        found = [column for column in (column_at(table, path) for path in paths) if column is not None]
        if found and name == COMPONENTS:
            columns |= _components(found[0], request.components)
        elif found:
            columns[name] = _first_with_a_value(list(map(_scalars, found)))
    for path, name in request.flat_components.items():
        if path in table:
            columns[COMPONENT + name] = _scalars(table[path])
    return columns
