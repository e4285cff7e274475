"""One value's statistics in each group.

Groups are numbered from 0, so NumPy can add straight into place: several times faster than grouping, and always in
arrival order, which gives a group's mean the same last bit whatever else is in the table.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.stages.columns import slices

Floats = NDArray[np.float64]
# A record in no group gets a number that no group has.
_GROUP = pl.col("group_key").fill_null(2**32 - 1)


class _Slice(NamedTuple):
    """Some values that are not null, and the group of each."""

    groups: NDArray[np.uint32]
    values: Floats


class Tally:
    """Each statistic has one entry a group. Nulls take no part, and a group with no values has a null min and max."""

    def __init__(self, records: pl.DataFrame, value: pl.Expr, groups: int) -> None:
        self._groups = groups
        self._slices = []
        for part in slices(records):
            keys, values = (column.to_numpy() for column in part.select(_GROUP, value=value.cast(pl.Float64)))
            present = (keys < groups) & ~np.isnan(values)
            self._slices.append(_Slice(keys[present], values[present]))

    def _reduce(self, combine: np.ufunc, start: float, term: Callable[[_Slice], Floats | float]) -> Floats:
        result = np.full(self._groups, start, dtype=np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            for part in self._slices:
                combine.at(result, part.groups, term(part))
        return result

    @cached_property
    def _count(self) -> Floats:
        return self._reduce(np.add, 0, lambda part: 1.0)

    @cached_property
    def _sum(self) -> Floats:
        return self._reduce(np.add, 0, lambda part: part.values)

    @cached_property
    def _mean(self) -> Floats:
        return self._sum / np.maximum(self._count, 1)

    def count(self) -> pl.Series:
        """The number of values."""
        return pl.Series(self._count.astype(np.int64))

    def sum(self) -> pl.Series:
        """Their sum, which is 0 if there are none."""
        return pl.Series(self._sum)

    def min(self) -> pl.Series:
        """The lowest."""
        return pl.Series(self._reduce(np.fmin, np.nan, lambda part: part.values), nan_to_null=True)

    def max(self) -> pl.Series:
        """The highest."""
        return pl.Series(self._reduce(np.fmax, np.nan, lambda part: part.values), nan_to_null=True)

    def mean(self) -> pl.Series:
        """Their mean, which is 0 if there are none."""
        return pl.Series(self._mean)

    def std(self, ddof: int) -> pl.Series:
        """Their standard deviation, over `count - ddof`. It is 0 for a single value."""
        squares = self._reduce(np.add, 0, lambda part: np.square(part.values - self._mean[part.groups]))
        return pl.Series(np.sqrt(squares / np.maximum(self._count - ddof, 1)))

    def largest(self) -> float:
        """The greatest magnitude in any group."""
        return max(float(np.abs(part.values).max(initial=0)) for part in self._slices)


def group_count(records: pl.DataFrame) -> int:
    """The number of groups, which `group_key` numbers from 0."""
    last = records["group_key"].max()
    return last + 1 if isinstance(last, int) else 0


def of_its_group(statistic: pl.Series) -> pl.Expr:
    """For each record, its group's entry in a series that has one for each group."""
    return pl.lit(statistic).gather("group_key")
