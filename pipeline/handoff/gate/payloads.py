"""The records that a gate holds, as they were given, until they are handed over or rejected."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

import polars as pl

from pipeline.sources.json_text import parse
from pipeline.sources.memory import refuse_unknown_kind
from pipeline.sources.shapes import Shapes
from pipeline.values import as_json, plain
from pipeline.vocabulary import make_room

# Records as one call gave them: a table, or a list.
Given = pl.DataFrame | list[Any]


def own_copy(records: Any) -> Given:
    """Safe from a caller who reuses a list or dict. Values inside a record are not copied."""
    library = type(records).__module__.partition(".")[0]
    if library == "pandas" and hasattr(records, "columns"):
        return list(records.to_dict("records")) if "object" in map(str, records.dtypes) else pl.from_pandas(records)
    if isinstance(records, pl.DataFrame | pl.LazyFrame) or (library == "pyarrow" and hasattr(records, "select")):
        return records.collect() if isinstance(records, pl.LazyFrame) else pl.DataFrame(records)
    refuse_unknown_kind(records)
    return [dict(record) if type(record) is dict or isinstance(record, Mapping) else record for record in records]


def _as_table(records: list[dict[str, Any]]) -> pl.DataFrame:
    shapes = Shapes(exact=False)
    columns = shapes.observe(records)
    if odd := shapes.json_text_fields:
        # Arrays, tensors and tuples have a type once they are plain lists.
        records = [
            record | {n: parse(as_json(plain(record[n])).encode()) for n in odd if n in record} for record in records
        ]
        shapes = Shapes(exact=False)
        columns = shapes.observe(records)
    return pl.DataFrame(shapes.table(columns))


class Payloads:
    def __init__(self) -> None:
        # By row: a dict, or a table and a position in it. A table is freed when its last row is.
        self._held: dict[int, Any] = {}

    def add(self, rows: Iterable[int], given: Given) -> None:
        self._held.update(
            zip(rows, given if isinstance(given, list) else zip(repeat(given), range(len(given))), strict=True)
        )

    def drop(self, rows: Iterable[int]) -> None:
        for row in rows:
            del self._held[row]

    def _as_given(self, rows: list[int]) -> Given:
        held = list(map(self._held.__getitem__, rows))
        if tuple not in (kinds := set(map(type, held))):
            return held
        tables = {id(each[0]): each[0] for each in held if type(each) is tuple}
        schemas = [table.schema for table in tables.values()]
        if len(kinds) > 1 or any(schema != schemas[0] for schema in schemas):
            return [each[0].row(each[1], named=True) if type(each) is tuple else each for each in held]
        starts, total = {}, 0
        for key, table in tables.items():
            starts[key], total = total, total + table.height
        joined: pl.DataFrame = pl.concat(tables.values())
        return joined[pl.Series([starts[id(table)] + position for table, position in held])]

    def table(self, rows: list[int]) -> pl.DataFrame:
        given = self._as_given(rows)
        table = _as_table(given) if isinstance(given, list) else given
        return table.rename(dict(zip(table.columns, make_room(table.columns), strict=True)))

    def state(self) -> dict[str, Any]:
        given = self._as_given(rows := list(self._held))
        return {"rows": rows, "records": given if isinstance(given, list) else encode_table(given)}

    def restore(self, state: dict[str, Any]) -> None:
        records = state["records"]
        self.add(state["rows"], records if isinstance(records, list) else decode_table(records))


def encode_table(table: pl.DataFrame) -> str:
    return b64encode(table.write_ipc_stream(None, compression="zstd").getbuffer()).decode()


def decode_table(text: str) -> pl.DataFrame:
    return pl.read_ipc_stream(b64decode(text))
