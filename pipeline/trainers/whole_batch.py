"""What every rank works out about the whole batch, so that all weigh it alike and fail alike."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from pipeline.conversations.sequences import FIELDS_READ_FOR_TOKENS, token_count
from pipeline.errors import Refused
from pipeline.trainers.chat_template import Tokenizer, Unrenderable
from pipeline.trainers.records import BatchRecords, Columns
from pipeline.trainers.rendering import has_reply, render
from pipeline.trainers.rows import Row, rows_of
from pipeline.vocabulary import Record

MeanOver = Literal["tokens", "rollouts", "groups"]


@dataclass(frozen=True)
class Outcomes:
    """What was decided for each record of a batch. A null advantage is 0 here."""

    groups: list[int]
    advantages: list[float]
    training_rewards: list[float]
    shaped_rewards: list[float]


@dataclass(frozen=True)
class BatchRows:
    """Each record's rows, all with a mask. `has_logprobs` says whether the hand-over includes log-probabilities."""

    by_record: list[list[Row]]
    has_logprobs: bool


class WholeBatch:
    """A batch before it is shared. Its shares all refer to it, so each thing here is worked out once."""

    def __init__(self, records: BatchRecords, columns: Columns) -> None:
        self.records = records
        self.columns = columns
        self._last_rendering: tuple[Tokenizer, object, BatchRows] | None = None

    def __reduce__(self) -> tuple[type["WholeBatch"], tuple[BatchRecords, Columns]]:
        # Without what is cached, which would double the size.
        return WholeBatch, (self.records, self.columns)

    def fields(self, names: Iterable[str]) -> list[Record]:
        """These fields of each record, from wherever `input.columns` says that they lie."""
        paths = {name: self.columns.get(name, name) for name in names}
        return self.records.select({name: path for name, path in paths.items() if path})

    @cached_property
    def outcomes(self) -> Outcomes:
        """Each record's group, advantage and rewards."""
        records = self.fields(("group_index", "advantage", "training_reward", "shaped_reward"))
        return Outcomes(
            groups=[record["group_index"] for record in records],
            advantages=[record["advantage"] or 0.0 for record in records],
            training_rewards=[record["training_reward"] for record in records],
            shaped_rewards=[record["shaped_reward"] for record in records],
        )

    @cached_property
    def token_counts(self) -> list[int]:
        """Each record's length: that of its sequences, else its `input_tokens` plus `output_tokens`, else 0."""
        counts = self.fields(("input_tokens", "output_tokens"))
        return [
            sum(row.length for row in rows) if rows else sum(token_count(each) or 0 for each in its_counts.values())
            for rows, its_counts in zip(self._recorded_rows, counts, strict=True)
        ]

    def rows(self, tokenizer: Tokenizer | None) -> BatchRows:
        """The rows to hand over. With a tokenizer, the groups that have no tokens are rendered from their messages."""
        if tokenizer is None:
            return self._rows_without_tokenizer
        if self._last_rendering is not None:
            last_tokenizer, last_template, rows = self._last_rendering
            if last_tokenizer is tokenizer and last_template == tokenizer.chat_template:
                return rows
        rows = self._rows_with(tokenizer)
        self._last_rendering = (tokenizer, tokenizer.chat_template, rows)
        return rows

    def token_weights(self, rows: BatchRows, mean_over: MeanOver) -> list[float]:
        """For each record, the weight of each of its tokens that train. Over the batch, these add up to 1.

        The units (the batch, its rollouts or its groups) weigh the same, and so do the tokens within a unit.
        A unit in which no token trains is not counted.
        """
        if mean_over == "tokens":
            units = [0] * len(self.records)
        elif mean_over == "rollouts":
            units = list(range(len(self.records)))
        elif mean_over == "groups":
            units = self.outcomes.groups
        else:
            raise Refused(f"mean_over={mean_over!r} must be one of {', '.join(get_args(MeanOver))}.")
        trained: dict[int, float] = defaultdict(float)
        for unit, its_rows in zip(units, rows.by_record, strict=True):
            for row in its_rows:
                trained[unit] += row.trained_tokens
        unit_count = sum(1 for total in trained.values() if total)
        return [1 / (unit_count * trained[unit]) if trained[unit] else 0.0 for unit in units]

    @cached_property
    def _recorded_rows(self) -> list[list[Row]]:
        return [rows_of(fields) for fields in self.fields(FIELDS_READ_FOR_TOKENS)]

    @cached_property
    def _rows_without_tokenizer(self) -> BatchRows:
        self._refuse_without_any_tokens()
        self._refuse_groups_of_messages()
        return self._with_logprobs_throughout(self._recorded_rows)

    def _rows_with(self, tokenizer: Tokenizer) -> BatchRows:
        rendered: dict[int, list[Row]] = {}
        positions = self._positions_in_groups_without_tokens()
        conversations = self.fields(("messages", "tools")) if positions else []
        for position in positions:
            conversation = conversations[position]
            try:
                rendered[position] = render(conversation.get("messages"), conversation.get("tools"), tokenizer)
            except Unrenderable as error:
                raise Refused(
                    f"{self._name(position)} can't be rendered: {error}. "
                    "Set tokenizer.chat_template to the template that the rollouts were sampled with, "
                    "or record their token_ids."
                ) from error
        if not any(rendered.values()):
            self._refuse_without_any_tokens()
            return self._with_logprobs_throughout(self._recorded_rows)
        self._refuse_unknown_masks()
        # A rendered token has no log-probability, and masking it for that would leave nothing to train on.
        by_record = [rendered.get(position, rows) for position, rows in enumerate(self._recorded_rows)]
        return BatchRows(by_record, has_logprobs=False)

    def _with_logprobs_throughout(self, by_record: list[list[Row]]) -> BatchRows:
        """If any row has log-probabilities, the tokens of a row with none are masked like any others that lack one."""
        self._refuse_unknown_masks()
        has_logprobs = [row.logprobs is not None for rows in by_record for row in rows]
        if any(has_logprobs) and not all(has_logprobs):
            by_record = [[_masked(row) if row.logprobs is None else row for row in rows] for rows in by_record]
        # With no rows to go by, a trainer that reads log-probabilities must still find them.
        return BatchRows(by_record, has_logprobs=any(has_logprobs) or not has_logprobs)

    def _positions_in_groups_without_tokens(self) -> list[int]:
        groups = self.outcomes.groups
        with_tokens = {group for group, rows in zip(groups, self._recorded_rows, strict=True) if rows}
        return [position for position, group in enumerate(groups) if group not in with_tokens]

    def _teaches(self, position: int) -> bool:
        """Whether leaving a record out would lose something. A group of included failures may well have no tokens."""
        return bool(self.outcomes.training_rewards[position] or self.outcomes.advantages[position])

    def _refuse_without_any_tokens(self) -> None:
        if not any(self._recorded_rows) and any(map(self._teaches, range(len(self.records)))):
            raise Refused(
                "These records have no token_ids. If they have another name, set input.columns.token_ids. "
                "Records that have messages with a reply can be rendered instead: pass tokenizer=."
            )

    def _refuse_groups_of_messages(self) -> None:
        positions = list(filter(self._teaches, self._positions_in_groups_without_tokens()))
        conversations = self.fields(("messages",)) if positions else []
        for position in positions:
            if has_reply(conversations[position].get("messages")):
                raise Refused(
                    f"{self._name(position)} and the rest of its group have messages but no token_ids. "
                    "To train on their messages, pass tokenizer=."
                )

    def _refuse_unknown_masks(self) -> None:
        for position, rows in enumerate(self._recorded_rows):
            for row in rows:
                if row.loss_mask is None:
                    raise Refused(
                        f"{self._name(position)} has no loss_mask, and its input_tokens and output_tokens don't add up "
                        f"to its {row.length:,} tokens, so its prompt can't be told from its replies. "
                        "Record a loss_mask, or name the field that holds one with input.columns.loss_mask."
                    )

    def _name(self, position: int) -> str:
        trajectory_id = self.fields(("trajectory_id",))[position].get("trajectory_id")
        if trajectory_id is None:
            return f"A record of group {self.outcomes.groups[position]}"
        return f"The record {trajectory_id}"


def _masked(row: Row) -> Row:
    return replace(row, loss_mask=np.zeros(0, np.float32), trained_tokens=0.0)
