"""The running rate of crashes and missing grades, for what tripped and for the runs that fail most."""

from math import ceil

import numpy as np
import polars as pl

from pipeline.analysis.predicates import IS_BROKEN, IS_COUNTED
from pipeline.runs.manifest import Manifest
from pipeline.stages.failure_limit import Scope, shortest_run
from pipeline.web.charts.shapes import Bar, Key, Line, LineChart, between, short_number

_MOST_LINES = 5
_POINTS = 200
_STRIPS = 40
_WINDOW_WITHOUT_A_LIMIT = 100


def failures_chart(decisions: pl.LazyFrame, manifest: Manifest) -> LineChart | None:
    """The chart, or None if no record is counted. `decisions` has a `position` column."""
    counted = (
        decisions.filter(pl.sql_expr(IS_COUNTED))
        .select("position", pl.col("run_id", "environment").cast(pl.Categorical), broken=pl.sql_expr(IS_BROKEN))
        .collect()
    )
    if counted.is_empty():
        return None
    settings = manifest.settings
    limit = settings.failure_limit
    window = limit.window or _WINDOW_WITHOUT_A_LIMIT
    runs = counted.group_by("run_id").agg(pl.len(), pl.col("broken").sum()).cast({"run_id": pl.String})
    runs = runs.with_columns(short=pl.col("len") < shortest_run(limit))
    runs = runs.sort("broken", "run_id", descending=[True, False])
    scopes = _scopes(runs, manifest)

    lines = []
    for number, scope in enumerate(scopes[:_MOST_LINES]):
        records = counted.filter(_within(scope, runs))
        if records.height:
            key = _key(scope, f"line{number}", alone=len(scopes) == 1)
            lines.append(Line(key, _points(records, window, manifest.records)))
    caption = "records, in arrival order"
    if len(scopes) > _MOST_LINES:
        caption += f"; the worst {_MOST_LINES} of {len(scopes):,} lines"
    if settings.train_on_error:
        caption += "; train_on_error=true trains these at 0, so the limit doesn't count them"
    return LineChart(
        title=f"Crashes and missing grades among the last {window:,} records",
        lines=lines,
        limit=100 * limit.max_rate if limit.window and not settings.train_on_error else None,
        strips=_strips(counted, manifest.records),
        x_labels=[short_number(mark) for mark in (1, ceil(manifest.records / 2), manifest.records)],
        caption=caption,
    )


def _scopes(runs: pl.DataFrame, manifest: Manifest) -> list[Scope]:
    """What tripped, then the other runs with the worst first. Short runs are one scope, as for the limit."""
    scopes = [Scope.of(trip) for trip in manifest.trips]
    scopes += [Scope(run_id) for run_id in runs.filter(~pl.col("short"))["run_id"]]
    if runs["short"].any():
        scopes.append(Scope(short_runs=True))
    return list(dict.fromkeys(scopes))


def _within(scope: Scope, runs: pl.DataFrame) -> pl.Expr:
    if scope.short_runs:
        in_run = pl.col("run_id").cast(pl.String).is_in(runs.filter("short")["run_id"].implode(), nulls_equal=True)
    else:
        in_run = pl.col("run_id").eq_missing(scope.run_id)
    return in_run if scope.environment is None else in_run & (pl.col("environment") == scope.environment)


def _key(scope: Scope, colour: str, *, alone: bool) -> Key:
    filters = {"only": "broken", "run": scope.run_id, "environment": scope.environment}
    if scope.run_id is not None:
        label = f"run {scope.run_id}"
    elif alone:
        label = "all records"
    else:
        label = "short runs together" if scope.short_runs else "no run_id"
    if scope.environment is not None:
        label = scope.environment if scope.run_id is None else f"{scope.environment} in {label}"
    return Key(label, colour, filters)


def _points(records: pl.DataFrame, window: int, all_records: int) -> str:
    window = min(window, records.height)
    # The highest rate within each point's span, so that no spike is lost.
    points = (
        records.select("position", rate=pl.col("broken").cast(pl.Float32).rolling_mean(window))
        .drop_nulls()
        .group_by(span=pl.col("position") // ceil(all_records / _POINTS))
        .agg(pl.col("position", "rate").max())
        .sort("position")
        .select("position", "rate")
        .rows()
    )
    # The first window's rate stands for the records within it.
    points.insert(0, (records["position"][0] - 1, points[0][1]))
    return " ".join(f"{100 * position / all_records:.2f},{100 - 100 * rate:.1f}" for position, rate in points)


def _strips(counted: pl.DataFrame, all_records: int) -> list[Bar]:
    edges = np.linspace(0, all_records, min(_STRIPS, all_records) + 1).astype(int).tolist()
    broken_before = counted.filter("broken")["position"].search_sorted(pl.Series(edges), side="right")
    strips = []
    for start, end, broken in zip(edges, edges[1:], broken_before.diff().drop_nulls(), strict=False):
        title = f"records {start + 1:,} to {end:,}: {broken:,} crashed or went ungraded"
        strips.append(
            Bar(100 if broken else 0, "strip", title, {"only": "broken", "position": between(start + 1, end)})
        )
    return strips
