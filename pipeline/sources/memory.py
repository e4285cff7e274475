"""Records that are already in memory: a Polars, pandas or Arrow table, or a list of dicts."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from pipeline.errors import Refused
from pipeline.sources import raw
from pipeline.sources.request import Request, extract

SOURCE = "records"


def _from_pandas(table: Any, request: Request) -> dict[str, pl.Series]:
    names = raw.top_level(request, [name for name in table.columns if isinstance(name, str)])
    typed = [name for name in names if table[name].dtype != object]
    columns = raw.from_table(pl.from_pandas(table[typed]), request) if typed else {}
    if untyped := [name for name in names if name not in typed]:
        values = extract(table[untyped].to_dict("records"), request)
        columns |= {name: raw.series(column) for name, column in values.items()}
    return columns


def _from_dicts(records: list[Any], request: Request) -> dict[str, pl.Series]:
    details = {}
    if set(map(type, records)) - {dict}:
        details["detail"] = [
            None if isinstance(r, Mapping) else f"it is a {type(r).__name__}, not a dict" for r in records
        ]
        records = [dict(record) if isinstance(record, Mapping) else {} for record in records]
    return {name: raw.series(values) for name, values in (extract(records, request) | details).items()}


def refuse_unknown_kind(records: Any) -> None:
    if not isinstance(records, Iterable) or isinstance(records, str | bytes | Mapping):
        raise Refused(
            f"records is a {type(records).__name__}. Give a Polars, pandas or Arrow table, or a list of dicts; "
            "put a single record in a list. Files are for the command `admit run`."
        )


def read_records(records: Any, request: Request, first_row: int = 1) -> pl.DataFrame:
    """The raw columns of in-memory records, with `source` and `row`."""
    library = type(records).__module__.partition(".")[0]
    if isinstance(records, pl.LazyFrame):
        records = records.collect()
    if isinstance(records, pl.DataFrame):
        columns = raw.from_table(records, request)
    elif library == "pandas" and hasattr(records, "columns"):
        columns = _from_pandas(records, request)
    elif library == "pyarrow" and hasattr(records, "select"):
        columns = raw.from_table(pl.DataFrame(records.select(raw.top_level(request, records.schema.names))), request)
    else:
        refuse_unknown_kind(records)
        records = list(records)
        columns = _from_dicts(records, request)
    rows = pl.int_range(first_row, first_row + len(records), eager=True)
    return pl.DataFrame({"row": rows, **columns}).with_columns(source=pl.lit(SOURCE))
