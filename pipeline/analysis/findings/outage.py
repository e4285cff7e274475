"""A stretch of a run in which crashes and missing grades are far more common than around it."""

from collections.abc import Iterator

import polars as pl

from pipeline.analysis.database import Database
from pipeline.analysis.findings.evidence import Finding, beyond_chance, share
from pipeline.stages.failure_limit import commonest_causes
from pipeline.wording import describe_cause, describe_record

# Also under train_on_error=true, where an outage is no failure but trains as reward 0.
_BROKEN = (pl.col("eval_outcome") == "failed") & (pl.col("ending") != "timeout")
_FEWEST_FAILURES = 10
_MOST_RUNS = 3


def _worst_stretches(records: pl.LazyFrame) -> pl.DataFrame:
    """Each run's stretch with the highest score, where a failure adds 2 and any other record takes 1 away."""
    seen, failures = pl.col("seen"), pl.col("failures")
    counted = records.select("run_id", "position", broken=_BROKEN).drop_nulls("broken").collect()
    counts = counted.group_by("run_id").agg(counted=pl.len(), total=pl.col("broken").sum())
    order = pl.int_range(1, pl.len() + 1)
    # A best stretch begins and ends with a failure, so only those are kept.
    failed = (
        counted.with_columns(seen=order.over("run_id") if counts.height > 1 else order)
        .filter("broken")
        .with_columns(failures=order.over("run_id"))
        .with_columns(score=3 * failures - seen)
        .with_columns(gain=pl.col("score") - pl.col("score").cum_min().over("run_id"))
    )
    end = pl.col("gain").arg_max()
    start = ((pl.col("gain") == 0) & (pl.int_range(pl.len()) <= end)).arg_true().last()
    return (
        failed.group_by("run_id")
        .agg(
            first=pl.col("position").get(start),
            last=pl.col("position").get(end),
            length=seen.get(end) - seen.get(start) + 1,
            failures=failures.get(end) - failures.get(start) + 1,
        )
        .join(counts, on="run_id", nulls_equal=True)
        .sort("failures", "first", descending=[True, False])
    )


def outage(database: Database) -> Iterator[Finding]:
    records = database.frame().with_row_index("position")
    stretches = _worst_stretches(records).filter(pl.col("failures") >= _FEWEST_FAILURES)
    shown = 0
    for run_id, first, last, length, failures, counted, total in stretches.iter_rows():
        elsewhere = counted - length
        usual = (total - failures) / elsewhere if elsewhere >= 50 else 0.1
        if failures < 2 * usual * length or not beyond_chance(failures, length, usual, counted):
            continue
        stretch = records.slice(first, last - first + 1).filter(pl.col("run_id").eq_missing(run_id), _BROKEN)
        began = stretch.head(1).collect().row(0, named=True)
        causes = "; ".join(map(describe_cause, commonest_causes(stretch)))
        step = "" if began["step"] is None else f", step {began['step']}"
        around = f", against {share(total - failures, elsewhere)} elsewhere" if elsewhere else ""
        yield Finding(
            "outage",
            "An outage" + ("" if run_id is None else f" in run {run_id}"),
            f"From {describe_record(began)}{step}, {share(failures, length)} records in a row "
            f"crashed or went ungraded{around}: {causes}.",
            "Look at the sandbox, grader and inference logs from that point, then sample those tasks again. "
            "Keep train_on_error=false, or the outage trains as reward 0.",
        )
        if (shown := shown + 1) == _MOST_RUNS:
            return
