"""The failure limit: where each run trips, and what is withheld then."""

from collections.abc import Mapping
from math import ceil
from typing import Any

import polars as pl

from pipeline.config.policy import FailureLimit
from pipeline.stages.columns import POSITION, decided_as, field, first_that_applies, got_past, record_id

COUNTED = got_past("discarded")
IS_FAILURE = decided_as("error", "ungraded")
SHORTEST_JUDGED_RUN = 20
# Keeps 0.07 * 100, which is 7.000000000000001, from asking for an eighth failure.
_ROUNDING = 1 - 1e-12


def _failures_that_trip(among: int, limit: FailureLimit) -> int:
    return ceil(among * limit.max_rate * _ROUNDING)


def failures_that_fill_a_window(limit: FailureLimit) -> int | None:
    return limit.window and _failures_that_trip(limit.window, limit)


def find_trips(
    frame: pl.DataFrame,
    limit: FailureLimit,
    *,
    ended: bool = True,
    earlier: Mapping[str | None, tuple[int, int]] | None = None,
) -> list[dict[str, Any]]:
    """The first record at which each run trips, in arrival order.

    `ended` says that no more records will come, so a run short of a window is judged on what it has.
    `earlier` has each run's counted records and failures before this frame, which must then begin with a whole window.
    """
    runs = ["run_id"] if "run_id" in frame else []

    def per_run(value: pl.Expr) -> pl.Expr:
        return value.over(runs) if runs else value

    flags = frame.select(*runs, position=POSITION, failed=IS_FAILURE, counted=COUNTED)
    # The fewest failures with which any run could trip.
    fewest = _failures_that_trip(min(limit.window, SHORTEST_JUDGED_RUN), limit) if limit.window else frame.height + 1
    if flags["failed"].sum() < (fewest if limit.max_failures is None else 1):
        return []
    failures, seen = pl.col("failures"), pl.col("seen")
    tally = (
        flags.lazy()
        .filter("counted")
        .with_columns(failures=per_run(pl.col("failed").cum_sum()), seen=per_run(POSITION) + 1)
    )
    window = min(limit.window or 1, (counted := int(flags["counted"].sum())) + 1)
    measures = {"recent": per_run(failures - failures.shift(window, fill_value=0)), "judged": seen.clip(0, window)}
    over_rate = over_total = pl.lit(False)
    if limit.window is not None:
        over_rate = (seen >= window) & (measures["recent"] >= min(failures_that_fill_a_window(limit) or 0, window))
        if ended and (runs or counted < window):
            is_short = (seen == per_run(pl.len())) & seen.is_between(SHORTEST_JUDGED_RUN, window - 1)
            over_rate |= is_short & (failures >= seen * (limit.max_rate * _ROUNDING))
    if earlier:
        run_ids = pl.Series(list(earlier), dtype=pl.String)
        seen_before, failed_before = (
            field(frame, "run_id").replace_strict(run_ids, pl.Series(counts))
            for counts in zip(*earlier.values(), strict=True)
        )
        seen, failures = seen + seen_before, failures + failed_before
    if limit.max_failures is not None:
        over_total = failures.cast(pl.Int64) > limit.max_failures
    if (
        tripped := tally.select((over_total | over_rate).arg_true()).collect(engine="in-memory").to_series()
    ).is_empty():
        return []
    at_trips = tally.select(
        *runs,
        "position",
        rule=pl.when(over_total).then(pl.lit("max_failures")).otherwise(pl.lit("max_rate")),
        failures=pl.when(over_total).then(failures).otherwise(measures["recent"]),
        among=pl.when(over_total).then(seen).otherwise(measures["judged"]),
    ).collect(engine="in-memory")[tripped]
    first = at_trips.filter(pl.col("run_id").is_first_distinct()) if runs else at_trips.head(1)
    records = frame[first["position"]]
    named = records.select("source", "row", trajectory_id=record_id(records), run_id=field(frame, "run_id"))
    return named.hstack(first.select("rule", "failures", "among")).to_dicts()


def withhold(frame: pl.DataFrame, trips: list[dict[str, Any]], limit: FailureLimit) -> pl.DataFrame:
    if not trips:
        return frame
    tripped = pl.lit(True)
    if limit.on_trip == "drop_run" and "run_id" in frame:
        run_ids = pl.Series([trip["run_id"] for trip in trips], dtype=pl.String)
        tripped = pl.col("run_id").is_in(run_ids.implode(), nulls_equal=True)
    unmasked = [pl.col("@masked") & ~tripped] if "@masked" in frame else []
    return frame.with_columns(first_that_applies({"withheld": tripped}), *unmasked)


def commonest_causes(failures: pl.LazyFrame, most: int = 3) -> list[dict[str, Any]]:
    """The commonest reasons and error messages among these records."""
    error = pl.col("error") if "error" in failures.collect_schema() else pl.lit(None, pl.String)
    return (
        failures.group_by(
            pl.col("ending", "termination_reason").cast(pl.String), error=error.str.strip_chars().str.head(120)
        )
        .agg(count=pl.len())
        .sort("count", "termination_reason", "error", descending=[True, False, False])
        .head(most)
        .collect()
        .to_dicts()
    )
