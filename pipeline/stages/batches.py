"""Whole groups into batches."""

from bisect import bisect_left
from random import Random

import polars as pl

from pipeline.policy import Batching
from pipeline.stages.columns import POSITION, UNDECIDED, field, first_that_applies, require
from pipeline.stages.tally import Tally


def add_lengths(frame: pl.DataFrame, groups: pl.DataFrame, batch: Batching) -> pl.DataFrame:
    """Give each group its `tokens`. A record of unknown length counts as the group's longest; null if none is known."""
    if batch.max_tokens is None:
        return groups
    require(frame, "output_tokens", "batch.max_tokens")
    length = pl.col("output_tokens") + field(frame, "input_tokens").fill_null(0)
    known = Tally(frame, pl.when(UNDECIDED).then(length), groups.height)
    return groups.with_columns(tokens=known.sum() + (groups["eligible"] - known.count()) * known.max())


def _shuffled(seed: int) -> pl.Expr:
    """Sort keys that depend on the seed alone. Polars' own shuffle may change between its versions."""
    key = POSITION.cast(pl.UInt64)
    random = Random(seed)
    for _ in range(3):
        offset, odd = (pl.lit(random.getrandbits(64) | 1, pl.UInt64) for _ in range(2))
        key = (key + offset) * odd
        key = key.xor(key // 2**32)
    return key


def _pack(groups: pl.DataFrame, size: int, max_tokens: int) -> tuple[pl.Expr, bool]:
    """Fill each batch in turn until the next group would overfill it. Also says whether the last one is full."""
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
    return pl.lit(pl.Series(starts, dtype=pl.UInt32)).search_sorted(POSITION, side="right") - 1, full


def assign_batches(groups: pl.DataFrame, batch: Batching) -> pl.DataFrame:
    """Give the undecided groups a `group_index` and a `batch_id`, or the decision `remainder`."""
    queue = groups.select(name for name in ("group_key", "tokens") if name in groups).filter(
        groups["decision"].is_null()
    )
    if batch.shuffle_seed is not None:
        queue = queue.sort(_shuffled(batch.shuffle_seed))
    if batch.max_tokens is None:
        batch_id, last_is_full = POSITION.cast(pl.Int64) // batch.size, queue.height % batch.size == 0
    else:
        batch_id, last_is_full = _pack(queue, batch.size, batch.max_tokens)
    placed = queue.select("group_key", group_index=POSITION, batch_id=batch_id.cast(pl.UInt32))
    if batch.drop_last and not last_is_full:
        placed = placed.filter(pl.col("batch_id") < pl.col("batch_id").max())
    unplaced = pl.Series(dtype=pl.UInt32).extend_constant(None, groups.height)
    places = {name: unplaced.clone().scatter(placed["group_key"], placed[name]) for name in ("group_index", "batch_id")}
    has_place = pl.lit(places["batch_id"].is_not_null())
    return groups.with_columns(first_that_applies({"admitted": has_place, "remainder": ~has_place}), **places)
