"""A value of each record, set against the same value in the rest of its group."""

from functools import cached_property

import polars as pl

from pipeline.stages.arithmetic import divide, is_flat
from pipeline.stages.tally import Tally, of_its_group

# Past this, a squared value could overflow.
_HUGE = 1e100


class Baseline:
    """Expressions that give each record its group's statistics. Each is worked out when it is first used.

    `centred`, `mean`, `largest` and `std` are in the value's units times `scale`, which is 1 unless they are huge.
    """

    def __init__(self, records: pl.DataFrame, value: pl.Expr, in_baseline: pl.Expr, groups: int, ddof: int) -> None:
        self._ddof = ddof
        self._tally = Tally(records, pl.when(in_baseline).then(value), groups)
        extremes = pl.DataFrame({"low": self._tally.min(), "high": self._tally.max()})
        low = pl.col("low")
        high = pl.col("high")
        self._is_flat = of_its_group(extremes.select(is_flat(low, high)).to_series())
        self.scale = pl.lit(1.0)
        if self._tally.largest() > _HUGE:
            # Shrinking by a power of two changes no digit.
            scales = extremes.select(pl.when((low < -_HUGE) | (high > _HUGE)).then(2.0**-600).otherwise(1.0))
            self.scale = of_its_group(scales.to_series())
            value = value * self.scale
            self._tally = Tally(records, pl.when(in_baseline).then(value), groups)
        self._value = value

    @cached_property
    def size(self) -> pl.Expr:
        """The number of records in the baseline."""
        return of_its_group(self._tally.count())

    @cached_property
    def mean(self) -> pl.Expr:
        """Their mean."""
        return of_its_group(self._tally.mean())

    @cached_property
    def largest(self) -> pl.Expr:
        """The largest of their values."""
        return of_its_group(self._tally.max())

    @cached_property
    def std(self) -> pl.Expr:
        """Their standard deviation, with `advantage.ddof`."""
        return of_its_group(self._tally.std(self._ddof))

    @property
    def centred(self) -> pl.Expr:
        """The record's value minus the mean."""
        return self._value - self.mean

    def zero_if_flat(self, advantage: pl.Expr) -> pl.Expr:
        """Exactly 0 in a group whose values differ only by rounding, as in a group of one."""
        return pl.when(self._is_flat).then(0.0).otherwise(advantage)

    def standard_score(self, epsilon: float) -> pl.Expr:
        """(value - mean) / (std + epsilon), and 0 in a flat group."""
        return self.zero_if_flat(divide(self.centred, self.std + epsilon * self.scale))
