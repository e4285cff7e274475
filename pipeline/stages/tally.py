"""One value's statistics in each group.

Groups are numbered from 0, so NumPy can add straight into place: several times faster than grouping, and always in
arrival order, which gives a group's mean the same last bit whatever else is in the table.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pipeline.stages.columns import slices

_KEY = pl.col("group_key").fill_null(2**32 - 1)


class Tally:
    """Each statistic has one entry a group. Nulls take no part, and a group with no values has nulls."""

    def __init__(self, frame: pl.DataFrame, value: pl.Expr, groups: int) -> None:
        self._parts, self._groups = [], groups
        for part in slices(frame):
            keys, values = (column.to_numpy() for column in part.select(_KEY, value=value.cast(pl.Float64)))
            present = (keys < groups) & ~np.isnan(values)
            self._parts.append((keys[present], values[present]))

    def _reduce(self, combine: np.ufunc, start: float, term: Callable[[Any, Any], Any] = lambda _, v: v) -> np.ndarray:
        result = np.full(self._groups, start, dtype=np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            for keys, values in self._parts:
                combine.at(result, keys, term(keys, values))
        return result

    @cached_property
    def _count(self) -> np.ndarray:
        return self._reduce(np.add, 0, lambda keys, values: 1.0)

    @cached_property
    def _mean(self) -> np.ndarray:
        return np.asarray(self._reduce(np.add, 0) / np.maximum(self._count, 1))

    def count(self) -> pl.Series:
        return pl.Series(self._count.astype(np.int64))

    def sum(self) -> pl.Series:
        return pl.Series(self._reduce(np.add, 0))

    def min(self) -> pl.Series:
        return pl.Series(self._reduce(np.fmin, np.nan), nan_to_null=True)

    def max(self) -> pl.Series:
        return pl.Series(self._reduce(np.fmax, np.nan), nan_to_null=True)

    def largest(self) -> float:
        """The greatest magnitude in any group."""
        return max(float(np.abs(values).max(initial=0)) for _, values in self._parts)

    def mean(self) -> pl.Series:
        return pl.Series(self._mean)

    def std(self, ddof: int) -> pl.Series:
        squares = self._reduce(np.add, 0, lambda keys, values: np.square(values - self._mean[keys]))
        return pl.Series(np.sqrt(squares / np.maximum(self._count - ddof, 1)))


def group_count(frame: pl.DataFrame) -> int:
    last = frame["group_key"].max()
    return last + 1 if isinstance(last, int) else 0


def of_its_group(statistic: pl.Series) -> pl.Expr:
    return pl.lit(statistic).gather("group_key")
