"""Whole groups into batches."""

from bisect import bisect_left
from random import Random

import polars as pl

from pipeline.config.policy import Batching
from pipeline.stages.columns import UNDECIDED, field, first_that_applies, require
from pipeline.stages.tally import Tally


def add_lengths(frame: pl.DataFrame, groups: pl.DataFrame, batch: Batching) -> pl.DataFrame:
    """Give each group its `tokens`. A record of unknown length counts as the group's longest; null if none is known."""
    if batch.max_tokens is None:
        return groups
    require(frame, "output_tokens", "batch.max_tokens")
    length = pl.col("output_tokens") + field(frame, "input_tokens").fill_null(0)
    known = Tally(frame, pl.when(UNDECIDED).then(length), groups.height)
    return groups.with_columns(tokens=known.sum() + (groups["eligible"] - known.count()) * known.max())


def _shuffled(position: pl.Expr, seed: int) -> pl.Expr:
    """Sort keys that depend on the seed alone. Polars' own shuffle may change between its versions."""
    key = position.cast(pl.UInt64)
    random = Random(seed)
    for _ in range(3):
        offset, odd = (pl.lit(random.getrandbits(64) | 1, pl.UInt64) for _ in range(2))
        key = (key + offset) * odd
        key = key.xor(key // 2**32)
    return key


def _pack(groups: pl.DataFrame, size: int, max_tokens: int) -> tuple[pl.Series, bool]:
    """Where each batch starts, when each is filled in turn, and whether the last one is full."""
    # A group of unknown length fills a batch.
    bounded = pl.col("tokens").fill_null(max_tokens + 1).clip(0, max_tokens + 1).cast(pl.Int128)
    before = [0, *groups.select(bounded.cum_sum()).to_series()]
    starts = [0]
    while (start := starts[-1]) < groups.height:
        # A batch that is exactly full takes no more, so a live gate need not wait for the next group to know.
        reach = bisect_left(before, limit := before[start] + max_tokens, start)
        fits = reach if before[reach : reach + 1] == [limit] else reach - 1
        starts.append(max(start + 1, min(fits, start + size)))
    full = groups.is_empty() or starts[-1] - starts[-2] == size or before[-1] - before[starts[-2]] >= max_tokens
    return pl.Series(starts, dtype=pl.UInt32), full


def assign_batches(groups: pl.DataFrame, batch: Batching) -> pl.DataFrame:
    """Give the undecided groups a `group_index` and a `batch_id`, or the decision `remainder`."""
    queued = groups["decision"].null_count()
    group_index: pl.Expr = pl.when(UNDECIDED).then(UNDECIDED.cum_sum() - 1)
    if batch.shuffle_seed is not None:
        place = pl.when(UNDECIDED).then(_shuffled(group_index, batch.shuffle_seed)).rank("ordinal") - 1
        group_index = pl.lit(groups.select(place).to_series())
    if batch.max_tokens is None:
        batch_id, last_is_full = group_index // min(batch.size, queued + 1), queued % batch.size == 0
    else:
        queue = groups.select("tokens", index=group_index).drop_nulls("index").sort("index")
        starts, last_is_full = _pack(queue, batch.size, batch.max_tokens)
        batch_id = pl.when(UNDECIDED).then(pl.lit(starts).search_sorted(group_index, side="right") - 1)
    has_place = batch_id < batch_id.max() if batch.drop_last and not last_is_full else UNDECIDED
    return groups.with_columns(
        first_that_applies({"admitted": has_place, "remainder": UNDECIDED}),
        group_index=pl.when(has_place).then(group_index),
        batch_id=pl.when(has_place).then(batch_id),
    )
