"""A share's rows as padded NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.trainers.chat_template import Tokenizer
from pipeline.trainers.rows import Row
from pipeline.trainers.whole_batch import MeanOver, WholeBatch

Arrays = dict[str, NDArray[Any]]
# Two tokens are the fewest that leave one after the shift by one.
_NARROWEST = 2


@dataclass(frozen=True)
class ShareRows:
    """The rows of one share, and what goes with each. The lists have one length."""

    rows: list[Row]
    # The position of each row's record within the share.
    record_index: list[int]
    groups: list[int]
    advantages: list[float]
    rewards: list[float]
    token_weights: list[float]
    has_logprobs: bool

    @classmethod
    def of(
        cls, whole: WholeBatch, positions: Sequence[int], tokenizer: Tokenizer | None, mean_over: MeanOver = "tokens"
    ) -> "ShareRows":
        """The rows of the records at these positions. Whatever this refuses, it refuses for any positions."""
        batch_rows = whole.rows(tokenizer)
        weights = whole.token_weights(batch_rows, mean_over)
        record_index = [index for index, position in enumerate(positions) for _ in batch_rows.by_record[position]]
        owners = [positions[index] for index in record_index]
        outcomes = whole.outcomes
        return cls(
            rows=[row for position in positions for row in batch_rows.by_record[position]],
            record_index=record_index,
            groups=[outcomes.groups[owner] for owner in owners],
            advantages=[outcomes.advantages[owner] for owner in owners],
            rewards=[outcomes.shaped_rewards[owner] for owner in owners],
            token_weights=[weights[owner] for owner in owners],
            has_logprobs=batch_rows.has_logprobs,
        )


def _column(values: Sequence[float], height: int, dtype: Any, fill: int = 0) -> NDArray[Any]:
    column = np.full(height, fill, dtype)
    column[: len(values)] = values
    return column


def padded(share: ShareRows, pad_token_id: int, starts: Sequence[int], height: int, width: int) -> Arrays:
    """The arrays that `Batch.to_torch` describes, with each row at its start. Rows beyond the share's are padding."""
    shape = (height, width)
    # Zeros cost nothing until they are touched, and most of a batch of uneven rows is padding.
    input_ids = np.full(shape, pad_token_id, np.int64) if pad_token_id else np.zeros(shape, np.int64)
    attention_mask = np.zeros(shape, np.int64)
    loss_mask = np.zeros(shape, np.float32)
    loss_weights = np.zeros(shape, np.float32)
    logprobs = np.zeros(shape, np.float32) if share.has_logprobs else None
    for number, (row, start, weight) in enumerate(zip(share.rows, starts, share.token_weights, strict=True)):
        end = start + row.length
        prompt_end = end - len(row.token_ids)
        if prompt_end > start:
            input_ids[number, start:prompt_end] = row.prompt_ids
        input_ids[number, prompt_end:end] = row.token_ids
        attention_mask[number, start:end] = 1
        if row.loss_mask is not None:
            covered = slice(end - len(row.loss_mask), end)
            loss_mask[number, covered] = row.loss_mask
            np.multiply(row.loss_mask, weight, out=loss_weights[number, covered])
        if logprobs is not None and row.logprobs is not None:
            logprobs[number, end - len(row.logprobs) : end] = row.logprobs
    arrays: Arrays = {"input_ids": input_ids, "attention_mask": attention_mask, "loss_mask": loss_mask}
    if logprobs is not None:
        arrays["logprobs"] = logprobs
    arrays["advantages"] = _column(share.advantages, height, np.float32)
    arrays["rewards"] = _column(share.rewards, height, np.float32)
    arrays["loss_weights"] = loss_weights
    arrays["record_index"] = _column(share.record_index, height, np.int64, fill=-1)
    return arrays


def padded_on_the_right(share: ShareRows, pad_token_id: int) -> Arrays:
    """A share with no rows gives one of padding, so that its rank can still take the step."""
    width = max([_NARROWEST, *(row.length for row in share.rows)])
    return padded(share, pad_token_id, [0] * len(share.rows), max(len(share.rows), 1), width)
