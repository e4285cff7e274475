"""The records that a gate holds, as they were submitted, until they are handed over or rejected."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import polars as pl
from msgspec import Struct

from pipeline.live.gate.copies import Submitted
from pipeline.live.gate.saved_values import SavedRecords, load_records, save_records


class PayloadState(Struct):
    """`Payloads`, as they are saved."""

    rows: list[int]
    records: SavedRecords


@dataclass(frozen=True, eq=False)
class _Table:
    """A submitted table, and the position in it of each of its rows."""

    frame: pl.DataFrame
    position: Callable[[int], int]


class Payloads:
    """Submitted records by `row`. A table stays whole, and is freed when its last row is dropped."""

    def __init__(self, state: PayloadState | None = None) -> None:
        # A record itself, or the `_Table` that has it.
        self._by_row: dict[int, Any] = {}
        if state is not None:
            self.add(state.rows, load_records(state.records))

    def state(self) -> PayloadState:
        """All that is held."""
        rows = list(self._by_row)
        return PayloadState(rows, save_records(self.get(rows)))

    def add(self, rows: Sequence[int], records: Submitted) -> None:
        """Hold records, which have these rows."""
        if isinstance(records, list):
            self._by_row.update(zip(rows, records, strict=True))
        elif isinstance(rows, range):
            self._by_row.update(zip(rows, repeat(_Table(records, rows.index))))
        else:
            positions = {row: position for position, row in enumerate(rows)}
            self._by_row.update(zip(rows, repeat(_Table(records, positions.__getitem__))))

    def drop(self, rows: Iterable[int]) -> None:
        """Stop holding these rows."""
        for row in rows:
            del self._by_row[row]

    def get(self, rows: Sequence[int]) -> Submitted:
        """These rows in this order: a table if all came in tables of one schema, else dicts."""
        held = list(map(self._by_row.__getitem__, rows))
        kinds = set(map(type, held))
        if _Table not in kinds:
            return held
        if len(kinds) == 1:
            tables: list[_Table] = list(dict.fromkeys(held))
            schema = dict(tables[0].frame.schema)
            if all(dict(table.frame.schema) == schema for table in tables[1:]):
                return _gather(tables, held, rows)
        return [
            each.frame.row(each.position(row), named=True) if type(each) is _Table else each
            for each, row in zip(held, rows, strict=True)
        ]


def _gather(tables: list[_Table], table_of_row: list[_Table], rows: Sequence[int]) -> pl.DataFrame:
    starts = {}
    height = 0
    for table in tables:
        starts[table] = height
        height += table.frame.height
    positions = [starts[table] + table.position(row) for table, row in zip(table_of_row, rows, strict=True)]
    return pl.concat([table.frame for table in tables], how="diagonal")[pl.Series(positions)]
