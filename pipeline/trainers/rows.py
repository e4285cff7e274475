"""A record's token sequences as rows for a trainer: checked, and with untrainable tokens masked."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.conversations.sequences import StoredSequence, TokenFault, sequences_of, stored_sequences
from pipeline.trainers.records.json_numbers import JsonNumbers
from pipeline.vocabulary import Record

Floats = NDArray[np.float32]
Numbers = NDArray[Any] | JsonNumbers
_NO_TOKENS: NDArray[np.int64] = np.zeros(0, np.int64)


@dataclass(slots=True)
class Row:
    """One sequence, whose tokens are `prompt_ids` and then `token_ids`.

    `loss_mask` and `logprobs` cover its last tokens, and are 0 on any before those. Every log-probability is finite.
    `loss_mask` is None if the record doesn't say which tokens train. `trained_tokens` is the mask's sum.
    """

    prompt_ids: Numbers
    token_ids: Numbers
    loss_mask: Floats | None
    logprobs: Numbers | None
    length: int
    trained_tokens: float


def rows_of(fields: Record) -> list[Row]:
    """A record's rows, from its token fields. There are none if it has no tokens, or if they fail the token checks."""
    try:
        sequences = stored_sequences(fields)
        if not all(map(_needs_no_check, sequences)):
            sequences = _checked_token_by_token(fields)
    except (TokenFault, OverflowError):
        return []
    masks = [_mask(sequence) for sequence in sequences]
    totals = [_total(sequence, mask) for sequence, mask in zip(sequences, masks, strict=True)]
    if not any(totals) and all(mask is not None for mask in masks):
        return []
    return [_row(*parts) for parts in zip(sequences, masks, totals, strict=True)]


def _has_kind(values: Collection[Any] | None, kinds: str) -> bool:
    """Whether a list is absent, or its type alone shows that it holds numbers of these NumPy kinds."""
    if type(values) is np.ndarray:
        return values.dtype.kind in kinds
    if type(values) is JsonNumbers:
        return values.is_whole or "f" in kinds
    return values is None or not len(values)


def _needs_no_check(sequence: StoredSequence) -> bool:
    mask = sequence.loss_mask
    if type(mask) is np.ndarray and mask.dtype.kind == "f" and not np.isfinite(mask).all():
        return False
    return (
        _has_kind(sequence.prompt_ids, "iu")
        and _has_kind(sequence.token_ids, "iu")
        and _has_kind(mask, "iufb")
        and _has_kind(sequence.logprobs, "iuf")
    )


def _checked_token_by_token(fields: Record) -> list[StoredSequence]:
    """The record's sequences as arrays, once every value has passed. A missing log-probability becomes NaN."""
    return [
        StoredSequence(
            prompt_ids=_NO_TOKENS,
            token_ids=np.array(sequence.token_ids, np.int64),
            loss_mask=sequence.loss_mask,
            trained_at_end=None,
            logprobs=None if sequence.logprobs is None else np.array(sequence.logprobs, np.float64),
        )
        for sequence in sequences_of(fields)
    ]


def _mask(sequence: StoredSequence) -> Floats | None:
    if sequence.loss_mask is not None:
        return np.asarray(sequence.loss_mask, np.float32)
    return None if sequence.trained_at_end is None else np.ones(sequence.trained_at_end, np.float32)


def _total(sequence: StoredSequence, mask: Floats | None) -> float:
    if mask is None or sequence.loss_mask is None:
        return sequence.trained_at_end or 0
    return float(mask.sum(dtype=np.float64))


def _numbers(values: Collection[Any]) -> Numbers:
    return values if isinstance(values, np.ndarray | JsonNumbers) else _NO_TOKENS


def _row(sequence: StoredSequence, mask: Floats | None, trained_tokens: float) -> Row:
    logprobs = None if sequence.logprobs is None else _numbers(sequence.logprobs)
    if isinstance(logprobs, np.ndarray):
        if logprobs.dtype != np.float32:
            with np.errstate(over="ignore"):
                logprobs = logprobs.astype(np.float32)
        is_known = np.isfinite(logprobs)
        if np.count_nonzero(is_known) < len(is_known):
            # Zero times NaN would poison the loss, even on a token that doesn't train.
            logprobs = np.where(is_known, logprobs, np.float32(0))
            if mask is not None:
                mask = mask * is_known[len(is_known) - len(mask) :]
                trained_tokens = float(mask.sum(dtype=np.float64))
    length = len(sequence.prompt_ids) + len(sequence.token_ids)
    return Row(_numbers(sequence.prompt_ids), _numbers(sequence.token_ids), mask, logprobs, length, trained_tokens)
