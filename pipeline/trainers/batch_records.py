"""The records of a whole batch, kept in the form in which they came: dicts or a table."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from pipeline.forks import refuse_forked_child
from pipeline.sources.json.text import parse
from pipeline.sources.shapes import Shapes
from pipeline.values import as_json, plain
from pipeline.vocabulary import ADDED_COLUMNS

Record = dict[str, Any]


class DictRecords:
    def __init__(self, records: list[Record]) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def contents(self, positions: Sequence[int]) -> list[Record]:
        return self.dicts(positions)

    def dicts(self, positions: Sequence[int]) -> list[Record]:
        return [dict(self._records[position]) for position in positions]

    def frame(self, positions: Sequence[int]) -> pl.DataFrame:
        refuse_forked_child()
        records = self._records
        shapes = Shapes(exact=False)
        columns = shapes.observe(records)
        if odd := shapes.json_text_fields:
            records = [
                record | {n: parse(as_json(plain(record[n])).encode()) for n in odd if n in record}
                for record in records
            ]
            shapes = Shapes(exact=False)
            columns = shapes.observe(records)
        table = pl.DataFrame(shapes.table(columns))
        table = table.drop(ADDED_COLUMNS).hstack(table.select(ADDED_COLUMNS).cast({"advantage": pl.Float64}))
        return table[pl.Series(positions, dtype=pl.UInt32)]


class TableRecords:
    def __init__(self, table: pl.DataFrame) -> None:
        self._table = table

    def __len__(self) -> int:
        return self._table.height

    def contents(self, positions: Sequence[int]) -> pl.DataFrame:
        return self.frame(positions)

    def dicts(self, positions: Sequence[int]) -> list[Record]:
        return self.frame(positions).to_dicts()

    def frame(self, positions: Sequence[int]) -> pl.DataFrame:
        refuse_forked_child()
        return self._table if len(positions) == len(self) else self._table[pl.Series(positions, dtype=pl.UInt32)]
