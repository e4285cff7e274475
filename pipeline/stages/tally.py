"""One value's statistics in each group.

Groups are numbered from 0, so NumPy can add straight into place: several times faster than grouping, and always in
arrival order, which gives a group's mean the same last bit whatever else is in the table.
"""

from functools import cached_property

import numpy as np
import polars as pl


class Tally:
    """Each statistic has one entry a group. Nulls take no part, and a group with no values has nulls."""

    def __init__(self, frame: pl.DataFrame, value: pl.Expr, groups: int) -> None:
        keys, values = frame.select("group_key", value=value.cast(pl.Float64)).drop_nulls()
        self._keys, self._values, self._groups = keys.to_numpy(), values.to_numpy(), groups

    def _reduce(self, combine: np.ufunc, start: float, values: np.ndarray | float) -> np.ndarray:
        result = np.full(self._groups, start, dtype=np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            combine.at(result, self._keys, values)
        return result

    @cached_property
    def _count(self) -> np.ndarray:
        return self._reduce(np.add, 0, 1.0)

    @cached_property
    def _mean(self) -> np.ndarray:
        return np.asarray(self._reduce(np.add, 0, self._values) / np.maximum(self._count, 1))

    def count(self) -> pl.Series:
        return pl.Series(self._count.astype(np.int64))

    def sum(self) -> pl.Series:
        return pl.Series(self._reduce(np.add, 0, self._values))

    def min(self) -> pl.Series:
        return pl.Series(self._reduce(np.fmin, np.nan, self._values), nan_to_null=True)

    def max(self) -> pl.Series:
        return pl.Series(self._reduce(np.fmax, np.nan, self._values), nan_to_null=True)

    def mean(self) -> pl.Series:
        return pl.Series(self._mean)

    def std(self, ddof: int) -> pl.Series:
        distances = self._mean[self._keys]
        distances -= self._values
        distances *= distances
        return pl.Series(np.sqrt(self._reduce(np.add, 0, distances) / np.maximum(self._count - ddof, 1)))


def group_count(frame: pl.DataFrame) -> int:
    last = frame["group_key"].max()
    return last + 1 if isinstance(last, int) else 0


def of_its_group(statistic: pl.Series) -> pl.Expr:
    return pl.lit(statistic).gather("group_key")
