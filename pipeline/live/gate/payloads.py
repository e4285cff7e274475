"""The records that a gate holds, as they were given, until they are handed over or rejected."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, repeat
from typing import Any, NamedTuple

import polars as pl

from pipeline.sources.json.text import parse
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


class _Rows(NamedTuple):
    """A table, and each held row's position in it."""

    table: pl.DataFrame
    position: Callable[[int], int]


class Payloads:
    def __init__(self) -> None:
        # By row: a dict, or the rows of its table. A table is freed when its last row is.
        self._held: dict[int, Any] = {}

    def add(self, rows: Sequence[int], given: Given) -> None:
        if isinstance(given, list):
            self._held.update(zip(rows, given, strict=True))
            return
        position = rows.index if isinstance(rows, range) else {row: n for n, row in enumerate(rows)}.__getitem__
        self._held.update(zip(rows, repeat(_Rows(given, position))))

    def drop(self, rows: Iterable[int]) -> None:
        for row in rows:
            del self._held[row]

    def _as_given(self, rows: list[int]) -> Given:
        held = list(map(self._held.__getitem__, rows))
        if _Rows not in (kinds := set(map(type, held))):
            return held
        pairs = zip(held, rows, strict=True)
        tables = {
            key: each.table for key, each in dict(zip(map(id, held), held, strict=True)).items() if type(each) is _Rows
        }
        schemas = [table.schema for table in tables.values()]
        if len(kinds) > 1 or any(schema != schemas[0] for schema in schemas):
            return [
                each.table.row(each.position(row), named=True) if type(each) is _Rows else each for each, row in pairs
            ]
        starts = dict(zip(tables, accumulate(map(len, tables.values()), initial=0), strict=False))
        joined: pl.DataFrame = pl.concat(tables.values())
        return joined[pl.Series([starts[id(each)] + each.position(row) for each, row in pairs])]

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
