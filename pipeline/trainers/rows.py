"""A record's token sequences as rows for a trainer: checked, and with untrainable tokens masked."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from pipeline.conversations.sequences import StoredSequence, TokenFault, sequences_of, stored_sequences
from pipeline.sources.json.number_lists import JsonNumbers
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
        rows = _rows(stored_sequences(fields))
        if rows is None:
            rows = _rows(_checked_token_by_token(fields))
    except (TokenFault, OverflowError):
        return []
    if not rows or not any(row.trained_tokens or row.loss_mask is None for row in rows):
        return []
    for row in rows:
        _mask_unknown_logprobs(row)
    return rows


def _holds(values: Collection[Any], kinds: str) -> TypeGuard[Numbers]:
    """Whether a list's type alone shows that it holds numbers of these NumPy kinds."""
    if type(values) is np.ndarray:
        return values.dtype.kind in kinds
    return isinstance(values, JsonNumbers) and (values.is_whole or "f" in kinds)


def _rows(sequences: list[StoredSequence]) -> list[Row] | None:
    """A row for each sequence, or None if some list has to be checked value by value first."""
    rows = []
    for sequence in sequences:
        prompt_ids = sequence.prompt_ids if len(sequence.prompt_ids) else _NO_TOKENS
        token_ids = sequence.token_ids
        logprobs = sequence.logprobs
        if not (_holds(prompt_ids, "iu") and _holds(token_ids, "iu") and (logprobs is None or _holds(logprobs, "iuf"))):
            return None
        row = Row(prompt_ids, token_ids, None, logprobs, len(prompt_ids) + len(token_ids), 0.0)
        if sequence.loss_mask is not None:
            if not _holds(sequence.loss_mask, "iufb"):
                return None
            row.loss_mask = np.asarray(sequence.loss_mask, np.float32)
            row.trained_tokens = float(row.loss_mask.sum())
            if not math.isfinite(row.trained_tokens) or row.loss_mask.min(initial=0) < 0:
                return None
            if logprobs is not None and len(logprobs) < len(row.loss_mask):
                return None
        elif sequence.trained_at_end is not None:
            row.loss_mask = _ones(sequence.trained_at_end)
            row.trained_tokens = sequence.trained_at_end
        rows.append(row)
    return rows


@lru_cache(maxsize=1 << 15)
def _ones(length: int) -> Floats:
    """A read-only mask that takes no memory."""
    return np.broadcast_to(np.float32(1), length)


def _checked_token_by_token(fields: Record) -> list[StoredSequence]:
    """The record's sequences as arrays, once every value has passed. A missing log-probability becomes NaN."""
    return [
        StoredSequence(
            prompt_ids=_NO_TOKENS,
            token_ids=np.array(sequence.token_ids, np.int64),
            loss_mask=None if sequence.loss_mask is None else np.array(sequence.loss_mask, np.float32),
            trained_at_end=None,
            logprobs=None if sequence.logprobs is None else np.array(sequence.logprobs, np.float64),
        )
        for sequence in sequences_of(fields)
    ]


def _mask_unknown_logprobs(row: Row) -> None:
    """Mask each token whose log-probability is not finite, and make that 0: zero times NaN would poison the loss."""
    logprobs = row.logprobs
    if not isinstance(logprobs, np.ndarray):  # `JsonNumbers` are all finite.
        return
    if logprobs.dtype != np.float32:
        with np.errstate(over="ignore"):
            logprobs = logprobs.astype(np.float32)
        row.logprobs = logprobs
    is_known = np.isfinite(logprobs)
    if np.count_nonzero(is_known) == len(is_known):
        return
    row.logprobs = np.where(is_known, logprobs, np.float32(0))
    if row.loss_mask is not None:
        row.loss_mask = row.loss_mask * is_known[len(is_known) - len(row.loss_mask) :]
        row.trained_tokens = float(row.loss_mask.sum())
