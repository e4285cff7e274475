"""A step's records as a table, which a gate reads in two thirds of the time that dicts take."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.vocabulary import Record

_TYPES: dict[type, type[pl.DataType]] = {str: pl.String, float: pl.Float64, int: pl.Int64, bool: pl.Boolean}


def as_table_if_exact(records: list[Record], policy: Policy) -> pl.DataFrame | list[Record]:
    """The records as a table, or as they are if any field is nested or has values of several types."""
    if policy.measures:
        return records
    columns = []
    for name in set().union(*records) - {"reward_components"}:
        values = [record.get(name) for record in records]
        kinds = set(map(type, values)) - {type(None)}
        if len(kinds) > 1 or not kinds.issubset(_TYPES):
            return records
        try:
            columns.append(pl.Series(name, values, _TYPES[kinds.pop()] if kinds else pl.Null))
        except (TypeError, OverflowError, UnicodeError):  # Such as an integer beyond 64 bits.
            return records
    if policy.component_names:
        components = {
            name: pl.Series([record["reward_components"][name] for record in records], dtype=pl.Float64)
            for name in policy.component_names
        }
        columns.append(pl.DataFrame(components).to_struct("reward_components"))
    return pl.DataFrame(columns)
