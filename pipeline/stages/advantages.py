"""Advantage estimators. Each is one function of a record's distance from its group's mean."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from pipeline.policy import Advantage
from pipeline.stages.groups import is_flat
from pipeline.stages.rewards import finite


@dataclass(frozen=True)
class Baseline:
    """A record against its group. `centred` and `std` are in rewards times `scale`."""

    centred: pl.Expr
    std: pl.Expr
    size: pl.Expr
    scale: pl.Expr


def grpo(baseline: Baseline, settings: Advantage) -> pl.Expr:
    """(r - mean) / (std + epsilon)"""
    return baseline.centred / (baseline.std + settings.epsilon * baseline.scale)


def dr_grpo(baseline: Baseline, _: Advantage) -> pl.Expr:
    """r - mean"""
    return baseline.centred / baseline.scale


def rloo(baseline: Baseline, _: Advantage) -> pl.Expr:
    """r - the mean of the others, which is (r - mean) * n / (n - 1)"""
    return baseline.centred * (baseline.size / (baseline.size - 1.0)) / baseline.scale


ESTIMATORS: dict[str, Callable[[Baseline, Advantage], pl.Expr]] = {"grpo": grpo, "dr_grpo": dr_grpo, "rloo": rloo}


def add_scale(frame: pl.DataFrame) -> pl.DataFrame:
    """Shrink groups whose squared rewards would overflow. A power of two changes no digit."""
    huge = pl.col("@baseline").abs() > 1e100
    if not frame.select(huge.any()).item():
        return frame
    return frame.with_columns(pl.when(huge.any().over("group_key")).then(2.0**-600).otherwise(1.0).alias("@scale"))


def _scale(frame: pl.DataFrame) -> pl.Expr:
    return pl.col("@scale") if "@scale" in frame else pl.lit(1.0)


def baseline_statistics(frame: pl.DataFrame, settings: Advantage) -> dict[str, pl.Expr]:
    reward = pl.col("@baseline")
    scaled = reward * _scale(frame) if "@scale" in frame else reward
    return {
        "size": reward.count(),
        "mean": scaled.mean(),
        "std": scaled.std(settings.ddof),
        "baseline_low": reward.min(),
        "baseline_high": reward.max(),
    }


# On the table of groups. A group of one is flat too.
NO_CONTRAST = is_flat(pl.col("baseline_low"), pl.col("baseline_high"))


def advantage(frame: pl.DataFrame, groups: pl.DataFrame, settings: Advantage) -> pl.Expr:
    """Each record's advantage within its group: exactly 0 where the group has no contrast."""
    if settings.estimator == "none":
        return pl.lit(None, pl.Float64)
    flat, mean, std, size = (
        pl.lit(column).gather("group_key") for column in groups.select(NO_CONTRAST, "mean", "std", "size")
    )
    scale = _scale(frame)
    baseline = Baseline(pl.col("shaped_reward") * scale - mean, std, size, scale)
    return pl.when(flat).then(0.0).otherwise(finite(ESTIMATORS[settings.estimator](baseline, settings)))
