"""A batch, as the loader and the gate hand it over."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import polars as pl

from pipeline.trainers.batch_records import DictRecords, Record, TableRecords
from pipeline.trainers.ranks import share_of
from pipeline.trainers.tokens import Tokens, token_counts
from pipeline.vocabulary import ADDED_COLUMNS, make_room


class Batch:
    def __init__(
        self, batch_id: int, contents: list[Record] | pl.DataFrame, columns: Mapping[str, Any] | None = None
    ) -> None:
        self.batch_id = batch_id
        self.columns = columns or {}
        self._whole = TableRecords(contents) if isinstance(contents, pl.DataFrame) else DictRecords(contents)
        self._positions = range(len(contents))

    @classmethod
    def from_submitted(
        cls, batch_id: int, submitted: list[Record] | pl.DataFrame, added: pl.DataFrame, columns: Mapping[str, Any]
    ) -> "Batch":
        """A batch of records as they were submitted, with `added`, which has each one's added fields."""
        if isinstance(submitted, pl.DataFrame):
            renamed = submitted.rename(dict(zip(submitted.columns, make_room(submitted.columns), strict=True)))
            return cls(batch_id, renamed.hstack(added) if renamed.width else added, columns)
        records = []
        for record, its_added in zip(submitted, added.iter_rows(named=True), strict=True):
            if not record.keys().isdisjoint(ADDED_COLUMNS):
                record = dict(zip(make_room(list(record)), record.values(), strict=True))
            records.append(record | its_added)
        return cls(batch_id, records, columns)

    @cached_property
    def records(self) -> pl.DataFrame:
        return self._whole.frame(self._positions)

    @property
    def contents(self) -> list[Record] | pl.DataFrame:
        return self._whole.contents(self._positions)

    def to_dicts(self) -> list[Record]:
        return self._whole.dicts(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __bool__(self) -> bool:
        """A rank's empty share is still a batch to take a step on."""
        return True

    def share(self, rank: int, world_size: int) -> "Batch":
        """One rank's part: whole groups where there are enough of them, balanced on tokens."""
        if (rank, world_size) == (0, 1):
            return self
        rows = share_of(
            self.records["group_index"].to_list(), token_counts(self.records, self.columns), rank, world_size
        )
        return Batch(self.batch_id, self.records[pl.Series(rows, dtype=pl.UInt32)], self.columns)

    def to_torch(self, pad_token_id: int = 0) -> dict[str, Any]:
        """`input_ids`, `attention_mask`, `loss_mask` and, if recorded, `logprobs`, each records x tokens and padded on
        the right; `advantages` and `rewards`, one a record. An empty share is one row whose masks are all zero.
        """
        from pipeline.trainers.tensors import to_torch

        return to_torch(Tokens.of(self.records, self.columns), pad_token_id)

    def to_verl(self, pad_token_id: int = 0) -> Any:
        """A verl `DataProto`."""
        from pipeline.trainers.tensors import to_verl

        return to_verl(Tokens.of(self.records, self.columns), pad_token_id)

    def to_tinker(self) -> list[Any]:
        """One tinker `Datum` a record."""
        from pipeline.trainers.tensors import to_tinker

        return to_tinker(Tokens.of(self.records, self.columns))
