"""The share of each ending over a run's steps, or over its records if it has no steps to compare."""

from collections import defaultdict
from math import ceil

import polars as pl

from pipeline.analysis.predicates import IS_ATTEMPT
from pipeline.web.charts.shapes import Bar, BarChart, Column, Filters, Key, between, short_number, thinned

_MOST_STEP_COLUMNS = 40
_MOST_POSITION_COLUMNS = 20
# A finished record with no grade is shown apart, as a grader's outage would otherwise look like health.
_KEYS = (
    Key("done", "done", {"only": "graded"}),
    Key("no grade", "ungraded", {"only": "no_grade"}),
    *(Key(ending, ending, {"only": "counted", "ending": ending}) for ending in ("truncation", "timeout", "error")),
    Key("discarded", "discarded", {"decision": "discarded"}),
)


def endings_chart(decisions: pl.LazyFrame) -> BarChart | None:
    """The chart, or None if no record has an ending. `decisions` has a `position` column."""
    step = pl.col("step")
    extent = decisions.select(first=step.min(), last=step.max(), records=pl.len()).collect().row(0, named=True)
    by_step = extent["first"] != extent["last"]
    if by_step:
        axis = "step"
        first = extent["first"]
        width = ceil((extent["last"] - first + 1) / _MOST_STEP_COLUMNS)
    else:
        axis = "position"
        first = 1
        width = max(ceil(extent["records"] / _MOST_POSITION_COLUMNS), 1)

    counts = _count(decisions, pl.col(axis).cast(pl.Int128), first, width)
    if not counts:
        return None
    starts = sorted(counts)
    labels = thinned([short_number(start) for start in starts])
    columns = []
    for start, label in zip(starts, labels, strict=True):
        place = {axis: between(start, start + width - 1)}
        columns.append(Column(label, _stack(counts[start], place, f"{'step' if by_step else 'record'} {place[axis]}")))
    shown = {colour for by_colour in counts.values() for colour in by_colour}
    return BarChart(
        title="Endings over steps" if by_step else "Endings over the run",
        legend=[key for key in _KEYS if key.colour in shown],
        columns=columns,
        y_labels=("100%", "50%", "0%"),
        caption="step" if by_step else "records, in arrival order",
        stacked=True,
    )


def _count(decisions: pl.LazyFrame, axis: pl.Expr, first: int, width: int) -> dict[int, dict[str, int]]:
    """How many records have each colour, by the start of their column."""
    rows = (
        decisions.filter(pl.sql_expr(IS_ATTEMPT))
        .group_by("ending", "eval_outcome", column=((axis - first) // width).cast(pl.Int32))
        .len()
        .drop_nulls("column")
        .collect()
    )
    counts: dict[int, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for ending, outcome, column, records in rows.iter_rows():
        colour = "ungraded" if ending == "done" and outcome == "failed" else ending
        counts[first + column * width][colour] += records
    return counts


def _stack(counts: dict[str, int], place: Filters, place_in_words: str) -> list[Bar]:
    total = sum(counts.values())
    return [
        Bar(
            100 * counts[key.colour] / total,
            key.colour,
            f"{place_in_words}: {counts[key.colour]:,} of {total:,} {key.label}",
            {**(key.filters or {}), **place},
        )
        for key in _KEYS
        if key.colour in counts
    ]
