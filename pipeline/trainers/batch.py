"""A batch, as the loader and the gate hand it over."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from pipeline.trainers.ranks import share_of
from pipeline.trainers.tokens import Tokens, token_counts


@dataclass(frozen=True, eq=False)
class Batch:
    batch_id: int
    # Each record's input fields, and training_reward, shaped_reward, advantage, group_index and batch_id.
    records: pl.DataFrame
    # The policy's `input.columns`, which say where the token lists lie.
    columns: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return self.records.height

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
