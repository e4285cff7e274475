"""A batch, as the loader and the gate hand it over."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import polars as pl

from pipeline.trainers import tensors
from pipeline.trainers.arrays import Arrays, ShareRows, padded_on_the_right
from pipeline.trainers.chat_template import Tokenizer
from pipeline.trainers.ranks import check_rank, share_of
from pipeline.trainers.records import BatchRecords, Columns
from pipeline.trainers.records.dicts import DictRecords
from pipeline.trainers.records.tables import TableRecords
from pipeline.trainers.whole_batch import MeanOver, WholeBatch
from pipeline.vocabulary import ADDED_COLUMNS, Record, prefix_added_names


class Batch:
    """The records of one training step, or one rank's share of them.

    `contents` holds each record's own fields and its `training_reward`, `shaped_reward`, `advantage`, `group_index`
    and `batch_id`. `columns` is the policy's `input.columns`, which says where tokens and messages lie.
    """

    def __init__(
        self, batch_id: int, contents: list[Record] | pl.DataFrame | BatchRecords, columns: Columns | None = None
    ) -> None:
        if isinstance(contents, list):
            contents = DictRecords(contents, columns or {})
        elif isinstance(contents, pl.DataFrame):
            contents = TableRecords(contents)
        self.batch_id = batch_id
        self._whole = WholeBatch(contents, columns or {})
        self._positions: Sequence[int] = range(len(contents))

    @classmethod
    def from_submitted(
        cls, batch_id: int, submitted: list[Record] | pl.DataFrame, added: pl.DataFrame, columns: Columns
    ) -> "Batch":
        """A batch of records as a gate was given them. `added` has a row of the five added fields for each."""
        if isinstance(submitted, pl.DataFrame):
            renamed = submitted.rename(dict(zip(submitted.columns, prefix_added_names(submitted.columns), strict=True)))
            return cls(batch_id, renamed.hstack(added) if renamed.width else added, columns)
        records = []
        for record, its_added in zip(submitted, added.iter_rows(named=True), strict=True):
            if not record.keys().isdisjoint(ADDED_COLUMNS):
                record = dict(zip(prefix_added_names(list(record)), record.values(), strict=True))
            records.append(record | its_added)
        return cls(batch_id, records, columns)

    def __repr__(self) -> str:
        return f"<Batch {self.batch_id}: {len(self)} of its {len(self._whole.records)} records>"

    def __len__(self) -> int:
        return len(self._positions)

    def __bool__(self) -> bool:
        """Always true: a rank's empty share is still a batch to take a step on."""
        return True

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "records"}

    @cached_property
    def records(self) -> pl.DataFrame:
        """The records as a frame, with the added fields last. A field that has no one exact type is JSON text."""
        return self._whole.records.frame(self._positions)

    @property
    def contents(self) -> list[Record] | pl.DataFrame:
        """What `Batch()` makes these records into a batch from: a frame if they came in one, else dicts."""
        return self.records if isinstance(self._whole.records, TableRecords) else self.to_dicts()

    def to_dicts(self) -> list[Record]:
        """The records exactly as they were written or submitted, each with the five added fields."""
        return self._whole.records.dicts(self._positions)

    def share(self, rank: int, world_size: int) -> "Batch":
        """One of `world_size` parts, balanced on tokens: whole groups if there are enough, else whole records.

        A share may be empty, and can be shared again, as into micro-batches. Its `loss_weights` stay those that its
        records have in the whole batch.
        """
        check_rank(rank, world_size)
        if world_size == 1:
            return self
        groups = [self._whole.outcomes.groups[position] for position in self._positions]
        tokens = [self._whole.token_counts[position] for position in self._positions]
        share = Batch(self.batch_id, self._whole.records)
        share._whole = self._whole
        share._positions = [self._positions[index] for index in share_of(groups, tokens, rank, world_size)]
        return share

    def to_numpy(
        self, pad_token_id: int = 0, *, mean_over: MeanOver = "tokens", tokenizer: Tokenizer | None = None
    ) -> Arrays:
        """What `to_torch` gives, as NumPy arrays."""
        rows = ShareRows.of(self._whole, self._positions, tokenizer, mean_over)
        return padded_on_the_right(rows, pad_token_id)

    def to_torch(
        self, pad_token_id: int = 0, *, mean_over: MeanOver = "tokens", tokenizer: Tokenizer | None = None
    ) -> dict[str, Any]:
        """Tensors with one row for each token sequence, padded on the right.

        `input_ids`, `attention_mask`, `loss_mask`, `loss_weights` and, if recorded, `logprobs` are rows x tokens.
        `advantages`, `rewards` and `record_index` have one value a row. `loss_weights` add up to 1 over all the shares
        of the batch, for a mean over its `tokens`, `rollouts` or `groups`. A share with no sequence gives one row of
        padding, whose `record_index` is -1. A Transformers `tokenizer` renders records that have only `messages`.
        If this raises `Refused`, it does so for every share of the batch.
        """
        return tensors.as_tensors(self.to_numpy(pad_token_id, mean_over=mean_over, tokenizer=tokenizer))

    def to_verl(self, pad_token_id: int = 0, *, multiple_of: int = 1, tokenizer: Tokenizer | None = None) -> Any:
        """A verl `DataProto` with a row for each token sequence, and masked rows up to a multiple of `multiple_of`."""
        return tensors.to_verl(ShareRows.of(self._whole, self._positions, tokenizer), pad_token_id, multiple_of)

    def to_tinker(self) -> list[Any]:
        """One tinker `Datum` for each token sequence. The records need `logprobs`."""
        return tensors.to_tinker(ShareRows.of(self._whole, self._positions, tokenizer=None))
