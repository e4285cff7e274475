"""Records that are already in memory: a Polars, pandas or Arrow table, or a list of dicts."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import polars as pl

from pipeline.errors import Refused
from pipeline.sources import raw
from pipeline.sources.field_types import deciding_column
from pipeline.sources.measures.records import measure_records
from pipeline.sources.measures.tables import measure_table, measured_fields, with_measures
from pipeline.sources.raw_dicts import extract
from pipeline.sources.request import Request, fields_on

SOURCE = "records"
# Given a table's column names, those that are wanted.
_Choice = Callable[[list[str]], list[str]]


def _from_pandas(table: Any, choose: _Choice) -> pl.DataFrame:
    import pyarrow as pa

    from pipeline.sources.arrow_types import to_polars

    by_name = {str(name): column for name, column in table.items()}
    if len(by_name) < len(table.columns):
        raise Refused("records has two columns of one name. Rename or remove one of them.")
    columns = {}
    for name in choose(list(by_name)):
        column = by_name[name]
        if column.dtype == object:  # Arrow would round such values to one type, or refuse them.
            columns[name] = raw.object_column(column.tolist())
        else:
            columns[name] = to_polars(pa.table({name: pa.array(column, from_pandas=True)})).to_series()
    return pl.DataFrame(columns)


def _from_arrow(records: Any, choose: _Choice) -> pl.DataFrame:
    import pyarrow as pa

    from pipeline.sources.arrow_types import to_polars

    table = pa.table(records)
    return to_polars(table.select(choose(table.column_names)))


def _as_frame(records: Any, choose: _Choice = list) -> pl.DataFrame | None:
    """A table of any library as a frame, with at least the chosen columns. None if `records` is no table."""
    if isinstance(records, pl.LazyFrame):
        return records.collect()
    if isinstance(records, pl.DataFrame):
        return records
    library = type(records).__module__.partition(".")[0]
    if library == "pandas" and hasattr(records, "columns"):
        return _from_pandas(records, choose)
    if library == "pyarrow" and hasattr(records, "schema"):
        return _from_arrow(records, choose)
    return None


def _as_list(records: Any) -> list[Any]:
    if not isinstance(records, Iterable) or isinstance(records, str | bytes | Mapping):
        raise Refused(
            f"records is a {type(records).__name__}. Give a Polars, pandas or Arrow table, or a list of dicts; "
            "put a single record in a list. Files are for the command `admit run`."
        )
    return list(records)


def take(records: Any) -> pl.DataFrame | list[Any]:
    """Records in one of two forms: a frame of Polars' own types, or else a new list. The records are not copied."""
    frame = _as_frame(records)
    if frame is None:
        return _as_list(records)
    return frame.to_dicts() if pl.Object in frame.dtypes else frame


def _columns_of_list(records: list[Any], request: Request) -> dict[str, pl.Series]:
    details = {}
    if set(map(type, records)) - {dict}:
        details["detail"] = [
            None if isinstance(each, Mapping) else f"it is a {type(each).__name__}, not a dict" for each in records
        ]
        records = [dict(each) if isinstance(each, Mapping) else {} for each in records]
    keys = set().union(*records)
    columns = extract(records, request, keys) | measure_records(records, request, keys) | details
    return {name: deciding_column(values) for name, values in columns.items()}


def read_records(records: Any, request: Request, first_row: int = 1) -> pl.DataFrame:
    """The raw columns and measures of in-memory records, with `source` and `row`."""

    def wanted(fields: list[str]) -> list[str]:
        # With no column at all, a frame would have no rows.
        paths = [*request.column_paths, *request.flat_components]
        names = [*fields_on(paths, fields), *measured_fields(request, fields)] or fields[:1]
        return list(dict.fromkeys(names))

    frame = _as_frame(records, wanted)
    if frame is None:
        listed = _as_list(records)
        height = len(listed)
        columns = _columns_of_list(listed, request)
    else:
        height = frame.height
        columns = raw.from_table(frame, request) | measure_table(frame, request)
    rows = pl.int_range(first_row, first_row + height, eager=True)
    table = pl.DataFrame({"row": rows, **columns}).with_columns(source=pl.lit(SOURCE))
    return with_measures(table, request.measures)
