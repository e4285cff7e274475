"""The failure limit: where each run trips, and what is withheld then."""

from typing import Any

import polars as pl

from pipeline.policy import FailureLimit
from pipeline.stages.columns import POSITION, field, first_that_applies, got_past, record_id

COUNTED = got_past("discarded")
IS_FAILURE = pl.col("decision").is_in(["error", "ungraded"]).fill_null(False)
SHORTEST_JUDGED_RUN = 20


def find_trips(frame: pl.DataFrame, limit: FailureLimit, *, ended: bool = True) -> list[dict[str, Any]]:
    """The first record at which each run trips, in arrival order.

    `ended` says that no more records will come, so a run short of a window is judged on what it has.
    """
    has_runs = "run_id" in frame

    def per_run(value: pl.Expr) -> pl.Expr:
        return value.over("run_id") if has_runs else value

    counted = frame.select(*(["run_id"] if has_runs else []), position=POSITION, failed=IS_FAILURE, counted=COUNTED)
    if not counted["failed"].any():
        return []
    failures, seen = pl.col("failures"), pl.col("seen")
    tally = counted.filter("counted").with_columns(
        failures=per_run(pl.col("failed").cum_sum()), seen=per_run(POSITION) + 1
    )
    window = limit.window or frame.height
    recent, judged = (
        per_run(failures - failures.shift(min(window, frame.height), fill_value=0)),
        seen.clip(0, min(window, frame.height)),
    )
    over_total = pl.lit(False) if limit.max_failures is None else failures.cast(pl.Int64) > limit.max_failures
    over_rate = pl.lit(False)
    if limit.window is not None:
        complete = seen.cast(pl.Int64) >= window
        if ended:
            complete |= (seen == per_run(pl.len())) & (seen >= SHORTEST_JUDGED_RUN)
        # The margin absorbs rounding, as in 0.07 * 100 = 7.000000000000001.
        over_rate = complete & (recent >= judged * (limit.max_rate * (1 - 1e-12)))
    tripped = tally.with_columns(recent=recent, judged=judged, over_total=over_total).filter(over_total | over_rate)
    if tripped.is_empty():
        return []
    first = tripped.filter(pl.col("run_id").is_first_distinct()) if has_runs else tripped.head(1)
    records = frame[first["position"]]
    named = records.select(
        "source", "row", trajectory_id=record_id(records), run_id=field(frame, "run_id"),
        rule=pl.when(first["over_total"]).then(pl.lit("max_failures")).otherwise(pl.lit("max_rate")),
        failures=first["recent"].zip_with(~first["over_total"], first["failures"]),
        among=first["judged"].zip_with(~first["over_total"], first["seen"]),
    )  # fmt: skip
    return named.to_dicts()


def withhold(frame: pl.DataFrame, trips: list[dict[str, Any]], limit: FailureLimit) -> pl.DataFrame:
    if not trips:
        return frame
    tripped = pl.lit(True)
    if limit.on_trip == "drop_run" and "run_id" in frame:
        tripped = pl.col("run_id").is_in(
            pl.Series([t["run_id"] for t in trips], dtype=pl.String).implode(), nulls_equal=True
        )
    unmasked = [pl.col("@masked") & ~tripped] if "@masked" in frame else []
    return frame.with_columns(first_that_applies({"withheld": tripped}), *unmasked)


def leading_causes(frame: pl.DataFrame, most: int = 3) -> list[dict[str, Any]]:
    """The commonest reasons and error messages among the failures."""
    error = field(frame, "error").str.strip_chars().str.head(120)
    return (
        frame.lazy()
        .filter(IS_FAILURE)
        .group_by(pl.col("decision", "termination_reason").cast(pl.String), error=error)
        .agg(count=pl.len())
        .sort("count", "termination_reason", "error", descending=[True, False, False])
        .head(most)
        .collect()
        .to_dicts()
    )
