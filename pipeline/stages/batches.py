"""Whole groups into batches."""

from bisect import bisect_left
from random import Random
from typing import NamedTuple

import polars as pl

from pipeline.config.policy_sections import Batching
from pipeline.stages.columns import UNDECIDED, field, require
from pipeline.stages.decisions import first_that_applies
from pipeline.stages.tally import Tally


class _Filling(NamedTuple):
    """Each waiting group's batch, and whether the last batch reaches one of the two limits."""

    batch_id: pl.Expr
    last_is_full: bool


def add_lengths(records: pl.DataFrame, groups: pl.DataFrame, batch: Batching) -> pl.DataFrame:
    """Give each group its `tokens`. A record of unknown length counts as the group's longest; null if none is known."""
    if batch.max_tokens is None:
        return groups
    require(records, "output_tokens", "batch.max_tokens")
    length = pl.col("output_tokens") + field(records, "input_tokens").fill_null(0)
    known = Tally(records, pl.when(UNDECIDED).then(length), groups.height)
    unknown = groups["eligible"] - known.count()
    return groups.with_columns(tokens=known.sum() + unknown * known.max())


def _shuffle_keys(position: pl.Expr, seed: int) -> pl.Expr:
    """Sort keys that depend on the seed alone. Polars' own shuffle may change between its versions."""
    key = position.cast(pl.UInt64)
    random = Random(seed)
    for _ in range(3):
        offset = pl.lit(random.getrandbits(64) | 1, pl.UInt64)
        odd_factor = pl.lit(random.getrandbits(64) | 1, pl.UInt64)
        key = (key + offset) * odd_factor
        key = key.xor(key // 2**32)
    return key


def _group_index(groups: pl.DataFrame, shuffle_seed: int | None) -> pl.Expr:
    """Each waiting group's place in the order of training, from 0."""
    in_arrival_order = pl.when(UNDECIDED).then(UNDECIDED.cum_sum() - 1)
    if shuffle_seed is None:
        return in_arrival_order
    shuffled = pl.when(UNDECIDED).then(_shuffle_keys(in_arrival_order, shuffle_seed)).rank("ordinal") - 1
    return pl.lit(groups.select(shuffled).to_series())


def _fill_by_size(groups: pl.DataFrame, group_index: pl.Expr, size: int) -> _Filling:
    waiting = groups["decision"].null_count()
    # A larger divisor would give the same batches, and might not fit the index's type.
    return _Filling(group_index // min(size, waiting + 1), last_is_full=waiting % size == 0)


def _fill_by_tokens(groups: pl.DataFrame, group_index: pl.Expr, size: int, max_tokens: int) -> _Filling:
    waiting = groups.select("tokens", index=group_index).drop_nulls("index").sort("index")
    # A group of unknown length fills a batch.
    tokens = pl.col("tokens").fill_null(max_tokens + 1).clip(0, max_tokens + 1).cast(pl.Int128)
    tokens_before = [0, *waiting.select(tokens.cum_sum()).to_series()]
    starts = [0]
    is_full = True
    while starts[-1] < waiting.height:
        start = starts[-1]
        limit = tokens_before[start] + max_tokens
        end = bisect_left(tokens_before, limit, start)
        # A batch that is exactly full takes no more, so a live gate need not wait for the next group to know.
        is_exactly_full = end < len(tokens_before) and tokens_before[end] == limit
        if not is_exactly_full:
            end -= 1
        end = max(start + 1, min(end, start + size))
        is_full = end - start == size or tokens_before[end] >= limit
        starts.append(end)
    batch_id = pl.lit(pl.Series(starts, dtype=pl.UInt32)).search_sorted(group_index, side="right") - 1
    return _Filling(pl.when(UNDECIDED).then(batch_id), is_full)


def assign_batches(groups: pl.DataFrame, batch: Batching) -> pl.DataFrame:
    """Give the undecided groups a `group_index` and a `batch_id`, or the decision `remainder`."""
    group_index = _group_index(groups, batch.shuffle_seed)
    if batch.max_tokens is None:
        batch_id, last_is_full = _fill_by_size(groups, group_index, batch.size)
    else:
        batch_id, last_is_full = _fill_by_tokens(groups, group_index, batch.size, batch.max_tokens)
    has_place = UNDECIDED
    if batch.drop_last and not last_is_full:
        has_place = batch_id < batch_id.max()
    return groups.with_columns(
        first_that_applies({"admitted": has_place, "remainder": UNDECIDED}),
        group_index=pl.when(has_place).then(group_index),
        batch_id=pl.when(has_place).then(batch_id),
    )
