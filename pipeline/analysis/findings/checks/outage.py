"""Stretches of a run in which crashes and missing grades are far more common than around them."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from pipeline.analysis.database import Database
from pipeline.analysis.findings.chance import beyond_chance
from pipeline.analysis.findings.finding import Finding, Rows, Severity, describe_causes, share, within
from pipeline.analysis.predicates import IS_BROKEN, IS_COUNTED
from pipeline.analysis.sql_text import equals
from pipeline.stages.error_kinds import failure_causes
from pipeline.wording import describe_record

_COLUMNS = (
    "source", "row", "trajectory_id", "run_id", "step", "ending", "termination_reason", "error", "eval_outcome",
    "counts_as_failure",
)  # fmt: skip
_FEWEST_FAILURES = 10
# So many sound records in a row end an outage, and the next failure may start another.
_RECOVERY = 25
# With fewer records than this outside a stretch, the usual rate is assumed and not measured.
_FEWEST_ELSEWHERE = 50
_ASSUMED_RATE = 0.1
_MOST_SHOWN = 5


@dataclass(frozen=True)
class _Stretch:
    """Consecutive counted records of one run, from one failure to another."""

    run_id: str | None
    # Positions among all decisions.
    first: int
    last: int
    records: int
    failures: int
    records_in_run: int
    failures_in_run: int

    @property
    def records_elsewhere(self) -> int:
        return self.records_in_run - self.records

    @property
    def failures_elsewhere(self) -> int:
        return self.failures_in_run - self.failures

    @property
    def is_an_outage(self) -> bool:
        is_measured = self.records_elsewhere >= _FEWEST_ELSEWHERE
        usual = self.failures_elsewhere / self.records_elsewhere if is_measured else _ASSUMED_RATE
        is_double = self.failures >= 2 * usual * self.records
        return is_double and beyond_chance(self.failures, self.records, usual, looks=self.records_in_run)


def _numbered_failures(decisions: pl.LazyFrame) -> pl.DataFrame:
    """The failures, each with its number among its run's counted records (`seen`), and its run's totals."""
    counted = decisions.filter(pl.sql_expr(IS_COUNTED))
    records = counted.select("run_id", "position", broken=pl.sql_expr(IS_BROKEN)).collect()
    by_run = records.lazy().group_by("run_id")  # Streaming groups a long table several times as fast.
    totals = by_run.agg(records_in_run=pl.len(), failures_in_run=pl.col("broken").sum()).collect(engine="streaming")
    seen = pl.int_range(pl.len())
    numbered = records.with_columns(seen=seen.over("run_id") if totals.height > 1 else seen)
    return numbered.filter("broken").join(totals, on="run_id", nulls_equal=True, maintain_order="left")


def _stretches(decisions: pl.LazyFrame) -> list[_Stretch]:
    """In each burst of failures, the stretch with the best score: 2 for a failure, and -1 for any other record."""
    seen = pl.col("seen")
    follows_a_recovery = seen.diff().fill_null(0) > _RECOVERY
    burst = ["run_id", "burst"]
    # The rows are failures, so of the `seen` records before one, `number` failed.
    number = pl.int_range(pl.len())
    score = 3 * number - seen
    # The best stretch ends where the score is furthest above its lowest so far, and starts at that lowest point.
    gain = pl.col("gain")
    end = gain.arg_max()
    start = ((gain == 0) & (number <= end)).arg_true().last()
    best = (
        _numbered_failures(decisions)
        .with_columns(burst=follows_a_recovery.cum_sum().over("run_id"))
        .filter(pl.len().over(burst) >= _FEWEST_FAILURES)
        .with_columns(gain=(score - score.cum_min()).over(burst))
        .group_by(burst)
        .agg(
            pl.col("records_in_run", "failures_in_run").first(),
            first=pl.col("position").get(start),
            last=pl.col("position").get(end),
            records=seen.get(end) - seen.get(start) + 1,
            failures=end - start + 1,
        )
        .filter(pl.col("failures") >= _FEWEST_FAILURES)
        .sort("failures", "first", descending=[True, False])
    )
    return [_Stretch(**row) for row in best.drop("burst").iter_rows(named=True)]


def _finding(decisions: pl.LazyFrame, stretch: _Stretch, *, trains_on_errors: bool) -> Finding:
    failures = (
        decisions.slice(stretch.first, stretch.last - stretch.first + 1)
        .filter(pl.col("run_id").eq_missing(stretch.run_id), pl.sql_expr(IS_BROKEN))
        .collect()
    )
    began = failures.row(0, named=True)
    step = "" if began["step"] is None else f", step {began['step']}"
    elsewhere = f", against {share(stretch.failures_elsewhere, stretch.records_elsewhere)} elsewhere"
    next_step = "Look at the sandbox, grader and inference logs from that point, then sample those tasks again."
    if trains_on_errors:
        next_step += " As it is, the outage trains as reward 0; train_on_error=false leaves it out."
    spans = failures.group_by("source", maintain_order=True).agg(first=pl.min("row"), last=pl.max("row"))
    in_spans = within(Rows(**span) for span in spans.iter_rows(named=True))
    return Finding(
        code="outage",
        title="An outage" if stretch.run_id is None else f"An outage in run {stretch.run_id}",
        evidence=(
            f"From {describe_record(began)}{step}, {share(stretch.failures, stretch.records)} records in a row crashed "
            f"or went ungraded{elsewhere if stretch.records_elsewhere else ''}: "
            f"{describe_causes(failure_causes(failures))}."
        ),
        next_step=next_step,
        severity=Severity.BROKEN,
        where=f"{IS_BROKEN} and {equals('run_id', stretch.run_id)} and {in_spans}",
    )


def find(database: Database) -> Iterator[Finding]:
    """The few largest outages, in arrival order."""
    decisions = database.frame().select(_COLUMNS).with_row_index("position")
    outages = [stretch for stretch in _stretches(decisions) if stretch.is_an_outage][:_MOST_SHOWN]
    for stretch in sorted(outages, key=lambda stretch: stretch.first):
        yield _finding(decisions, stretch, trains_on_errors=database.run.manifest.settings.train_on_error)
