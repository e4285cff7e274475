"""What the chart templates take. Lengths and places are percentages of the plot.

Each `filters` selects the records behind a shape, on the viewer's page of records.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Filters = Mapping[str, object]
_MOST_LABELS = 6


@dataclass(frozen=True)
class Key:
    """An entry of a legend. `colour` is a class of the style sheet."""

    label: str
    colour: str
    filters: Filters | None = None


@dataclass(frozen=True)
class Bar:
    """One bar, or one part of a stack. `title` says its value in words."""

    height: float
    colour: str
    title: str
    filters: Filters


@dataclass(frozen=True)
class Column:
    """The bars at one place on the horizontal axis. Its label may be empty."""

    label: str
    bars: Sequence[Bar]


@dataclass(frozen=True, kw_only=True)
class BarChart:
    """Columns of bars, stacked or side by side. `y_labels` are evenly spaced, from the top down."""

    title: str
    legend: Sequence[Key]
    columns: Sequence[Column]
    y_labels: Sequence[str]
    caption: str
    stacked: bool = False


@dataclass(frozen=True)
class Line:
    """A line, as the `points` of an SVG polyline in a box of 100 by 100."""

    key: Key
    points: str


@dataclass(frozen=True, kw_only=True)
class LineChart:
    """Rates from 0 to 100%, with an optional `limit`. `strips` divide the plot into equal parts to click on."""

    title: str
    lines: Sequence[Line]
    limit: float | None
    strips: Sequence[Bar]
    x_labels: Sequence[str]
    caption: str


def round_up(value: float, factors: Sequence[float] = (1, 2, 5, 10)) -> float:
    """The smallest of these factors times a power of ten that is at least this positive value."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in factors if factor * power >= value)


def thinned(labels: Sequence[str]) -> list[str]:
    """The labels with all but a few evenly spaced ones blanked, so that they fit on a phone."""
    every = math.ceil(len(labels) / _MOST_LABELS)
    return [label if index % every == 0 else "" for index, label in enumerate(labels)]


def short_number(value: float) -> str:
    """A number for an axis: `0.25`, `800`, `12k`, `1.5M`."""
    if 1e6 <= abs(value) < 1e9:
        return f"{value / 1e6:.4g}M"
    if 1e4 <= abs(value) < 1e6:
        return f"{value / 1e3:.4g}k"
    return f"{value:,.4g}"


def between(low: float, high: float) -> str:
    """The value of a range filter, both ends included."""
    return repr(low) if low == high else f"{low!r}..{high!r}"
