"""Histograms of rewards and of lengths. Outliers get a column of their own, so that they flatten nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.analysis.predicates import IS_COUNTED
from pipeline.web.charts.shapes import Bar, BarChart, Column, Key, between, round_up, short_number, thinned

_COUNTED = pl.sql_expr(IS_COUNTED)
_ADMITTED = pl.col("batch_id").is_not_null()
# Up to so many different values each get a column.
_MOST_SINGLE_VALUES = 8
_MOST_BINS = 24
_AXIS_ENDS = (1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10)
# Differences of values up to this size don't overflow.
_LARGEST = 1e300


@dataclass(frozen=True)
class _Series:
    """The different values of one column of decisions, in order, and how many records have each."""

    key: Key
    column: str
    values: NDArray[np.float64]
    counts: NDArray[np.int64]


def rewards_chart(decisions: pl.LazyFrame) -> BarChart | None:
    """Recorded against training rewards, or None if there are neither."""
    recorded = _series(decisions, "reward", _COUNTED, Key("recorded, all counted", "plain", {"only": "counted"}))
    training = _series(
        decisions, "training_reward", _ADMITTED, Key("training, admitted", "admitted", {"decision": "admitted"})
    )
    missing = decisions.select((_COUNTED & pl.col("reward").is_null()).sum()).collect().item()
    return _histogram("Recorded against training rewards", "reward", [recorded, training], missing=missing)


def lengths_chart(decisions: pl.LazyFrame) -> BarChart | None:
    """The lengths of admitted against excluded records, or None if no record has one."""
    admitted = _series(decisions, "output_tokens", _ADMITTED, Key("admitted", "admitted", {"decision": "admitted"}))
    excluded = _series(
        decisions, "output_tokens", _COUNTED & ~_ADMITTED, Key("excluded", "truncation", {"only": "excluded"})
    )
    title = "Lengths of admitted against excluded records"
    return _histogram(title, "output tokens; each colour adds up to 100%", [admitted, excluded], as_shares=True)


def _series(decisions: pl.LazyFrame, column: str, among: pl.Expr, key: Key) -> _Series:
    found = decisions.filter(among).group_by(column).len().drop_nulls().sort(column).collect()
    return _Series(key, column, found[column].cast(pl.Float64).to_numpy(), found["len"].cast(pl.Int64).to_numpy())


def _bins(values: NDArray[np.float64]) -> tuple[list[float], list[str]]:
    """The lower edge and the label of each column, for these different values in order."""
    if len(values) <= _MOST_SINGLE_VALUES:
        return values.tolist(), [short_number(value) for value in values]
    bounded = values.clip(-_LARGEST, _LARGEST)
    # Tukey's fences for far outliers.
    lower_quartile, upper_quartile = np.quantile(bounded, (0.25, 0.75))
    reach = 3 * (upper_quartile - lower_quartile)
    usual = bounded[(bounded >= lower_quartile - reach) & (bounded <= upper_quartile + reach)]
    low = float(usual[0])
    high = float(usual[-1])
    width = round_up(max((high - low) / _MOST_BINS, abs(high) * 1e-9, 1 / _LARGEST))
    # Rounded, so that a reward of 0.3 is in the column that starts at 0.3 and not at 0.30000000000000004.
    edges = [float(f"{number * width:.12g}") for number in range(floor(low / width), floor(high / width) + 2)]
    if edges[-1] <= high:
        edges.append(edges[-1] + width)
    labels = thinned([short_number(edge) for edge in edges[:-1]])
    if values[-1] >= edges[-1]:
        labels[-2:] = ["", ""]
        labels.append("more")
    else:
        edges.pop()
    if values[0] < edges[0]:
        return [-np.inf, *edges], ["less", "", *labels[1:]]
    return edges, labels


def _histogram(
    title: str, caption: str, series: Sequence[_Series], *, as_shares: bool = False, missing: int = 0
) -> BarChart | None:
    series = [each for each in series if len(each.values)]
    if not series and not missing:
        return None
    edges, labels = _bins(np.unique(np.concatenate([np.empty(0), *(each.values for each in series)])))
    parts = [_split(each, edges) for each in series]
    # How many records of each series make 1 on the vertical axis.
    units = [int(each.counts.sum()) if as_shares else 1 for each in series]
    heights = [part.counts.sum() / unit for split, unit in zip(parts, units, strict=True) for part in split]
    top = round_up(max([missing, *heights]), _AXIS_ENDS)
    if not as_shares:
        top = 2 * ceil(top / 2)  # The middle label is a whole number too.

    columns = []
    if missing:
        title_of_bar = f"{missing:,} counted with no recorded reward"
        columns.append(Column("none", [Bar(100 * missing / top, "ungraded", title_of_bar, {"only": "no_reward"})]))
    for index, label in enumerate(labels):
        bars = [_bar(split[index], unit * top) for split, unit in zip(parts, units, strict=True)]
        columns.append(Column(label, bars))
    marks = (top, top / 2, 0)
    return BarChart(
        title=title,
        legend=[each.key for each in series],
        columns=columns,
        y_labels=[f"{100 * mark:.3g}%" if as_shares else short_number(mark) for mark in marks],
        caption=caption,
    )


def _split(series: _Series, edges: Sequence[float]) -> list[_Series]:
    """The part of a series in each column."""
    cuts = np.searchsorted(series.values, edges[1:])
    return [
        _Series(series.key, series.column, values, counts)
        for values, counts in zip(np.split(series.values, cuts), np.split(series.counts, cuts), strict=True)
    ]


def _bar(part: _Series, full_height: float) -> Bar:
    if not len(part.values):
        return Bar(0, part.key.colour, "", {})
    records = int(part.counts.sum())
    low = float(part.values[0])
    high = float(part.values[-1])
    span = short_number(low) if low == high else f"{short_number(low)} to {short_number(high)}"
    filters = {**(part.key.filters or {}), part.column: between(low, high)}
    return Bar(100 * records / full_height, part.key.colour, f"{span}: {records:,} {part.key.label}", filters)
