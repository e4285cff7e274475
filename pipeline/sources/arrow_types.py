"""Arrow types that Polars has no form for, and the nearest that it has. No value is lost."""

from functools import lru_cache
from typing import Any

import polars as pl
import pyarrow as pa

_MOST_DIGITS = 38


@lru_cache(maxsize=64)
def _polars_knows(time_zone: str) -> bool:
    try:
        pl.Series(pa.array([0], pa.timestamp("us", time_zone)))
    except pl.exceptions.PolarsError:
        return False
    return True


def _supported_field(field: Any) -> Any:
    return field.with_type(_supported_type(field.type))


def _supported_type(dtype: Any) -> Any:
    """A time with an offset such as +05:30 is the same moment in UTC. A decimal of over 38 digits is text."""
    if pa.types.is_timestamp(dtype) and dtype.tz and not _polars_knows(dtype.tz):
        return pa.timestamp(dtype.unit, "UTC")
    if pa.types.is_decimal256(dtype):
        return pa.decimal128(dtype.precision, dtype.scale) if dtype.precision <= _MOST_DIGITS else pa.large_string()
    if pa.types.is_struct(dtype):
        return pa.struct(map(_supported_field, dtype))
    if pa.types.is_map(dtype):
        return pa.map_(_supported_field(dtype.key_field), _supported_field(dtype.item_field), dtype.keys_sorted)
    if pa.types.is_fixed_size_list(dtype):
        return pa.list_(_supported_field(dtype.value_field), dtype.list_size)
    if pa.types.is_list(dtype):
        return pa.list_(_supported_field(dtype.value_field))
    if pa.types.is_large_list(dtype) or pa.types.is_list_view(dtype) or pa.types.is_large_list_view(dtype):
        return pa.large_list(_supported_field(dtype.value_field))
    if pa.types.is_run_end_encoded(dtype):
        return _supported_type(dtype.value_type)
    if isinstance(dtype, pa.BaseExtensionType) and _supported_type(dtype.storage_type) != dtype.storage_type:
        return _supported_type(dtype.storage_type)
    if pa.types.is_dictionary(dtype) and _supported_type(dtype.value_type) != dtype.value_type:
        return _supported_type(dtype.value_type)
    return dtype


def supported_schema(schema: Any) -> Any:
    """An Arrow schema in types that Polars has. It equals the given one if that needs no change."""
    return pa.schema(map(_supported_field, schema))


def _converted(column: Any, dtype: Any) -> Any:
    if column.type == dtype:
        return column
    # Arrow has no sound cast from these layouts.
    if any(layout in str(column.type) for layout in ("list_view<", "run_end_encoded<")):
        return pa.array(column.to_pylist(), dtype)
    return column.cast(dtype)


def with_supported_types(table: Any) -> Any:
    """An Arrow table or record batch, in types that Polars has."""
    schema = supported_schema(table.schema)
    if schema == table.schema:
        return table
    return pa.table(list(map(_converted, table.columns, schema.types)), schema=schema)


def to_polars(table: Any) -> pl.DataFrame:
    """An Arrow table or record batch of any types, as a frame."""
    return pl.DataFrame(with_supported_types(table))
