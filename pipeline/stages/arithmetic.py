"""Floating-point steps that have to come out the same everywhere."""

import sys

import polars as pl


def finite(value: pl.Expr) -> pl.Expr:
    """The value, with an overflow held at the largest float."""
    return value.clip(-sys.float_info.max, sys.float_info.max)


def divide(top: pl.Expr, bottom: pl.Expr | float) -> pl.Expr:
    """`top / bottom`, correctly rounded."""
    # Polars multiplies by the inverse of a constant divisor, and then 49 / 49 is below 1. This divisor is a column.
    return top / (top * 0.0 + bottom)


def is_flat(low: pl.Expr, high: pl.Expr) -> pl.Expr:
    """Whether the lowest and highest of some values differ by no more than float32 rounding."""
    return high - low <= 1e-6 * pl.max_horizontal(low.abs(), high.abs()) + 1e-12
