"""One schema for tables whose columns or types differ."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from pipeline.sources import parquet
from pipeline.values import as_json
from pipeline.vocabulary import make_room


def _fits_a_float(name: str, paths: Iterable[str]) -> bool:
    fits = pl.col(name).cast(pl.Int128).abs().le(2**53).all()
    return all(parquet.scan(path).select(fits).collect().item() for path in paths)


def _common(types: set[Any]) -> Any:
    """The one type that holds every value of these exactly, or None."""
    types = types - {pl.Null()}
    if len(types) <= 1:
        return next(iter(types), pl.Null())
    if all(dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in types):
        return pl.String()
    if all(dtype.is_float() for dtype in types):
        return pl.Float64()
    if all(dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128) for dtype in types):
        return pl.Int64()
    if (
        all(dtype in (pl.List, pl.Array) for dtype in types)
        and (inner := _common({t.inner for t in types})) is not None
    ):
        return pl.List(inner)
    return None


@dataclass(frozen=True)
class CommonSchema:
    # None for a field that is stored as JSON text.
    types: dict[str, Any]

    @classmethod
    def of(cls, schemas: dict[str, pl.Schema]) -> "CommonSchema":
        """From each table's schema, by path."""
        seen: dict[str, set[Any]] = {}
        for schema in schemas.values():
            for name, dtype in schema.items():
                seen.setdefault(name, set()).add(dtype)
        types = {name: _common(found) for name, found in seen.items()}
        for name, found in seen.items():
            if types[name] is None and all(t.is_integer() or t.is_float() or t == pl.Null for t in found):
                integers = (path for path, schema in schemas.items() if name in schema and schema[name].is_integer())
                types[name] = pl.Float64() if _fits_a_float(name, integers) else None
        return cls(types)

    @property
    def json_text_fields(self) -> list[str]:
        return [
            new for new, dtype in zip(make_room(list(self.types)), self.types.values(), strict=True) if dtype is None
        ]

    def conform(self, table: pl.DataFrame) -> pl.DataFrame:
        columns = {}
        for new_name, (name, dtype) in zip(make_room(list(self.types)), self.types.items(), strict=True):
            column = table[name] if name in table else pl.repeat(None, table.height, eager=True)
            if dtype is None:
                column = pl.Series([None if v is None else as_json(v) for v in column.to_list()], dtype=pl.String)
            columns[new_name] = column if dtype is None or column.dtype == dtype else column.cast(dtype)
        return pl.DataFrame(columns)
