"""Advantage estimators. Each is one function of a record's distance from its group's mean."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from pipeline.config.policy import Advantage
from pipeline.stages.groups import is_flat
from pipeline.stages.rewards import divide, finite
from pipeline.stages.tally import Tally, of_its_group


@dataclass(frozen=True)
class Baseline:
    """A record against its group. `centred` and `std` are in rewards times `scale`."""

    centred: pl.Expr
    std: pl.Expr
    size: pl.Expr
    scale: pl.Expr


def grpo(baseline: Baseline, settings: Advantage) -> pl.Expr:
    """(r - mean) / (std + epsilon)"""
    return divide(baseline.centred, baseline.std + settings.epsilon * baseline.scale)


def dr_grpo(baseline: Baseline, _: Advantage) -> pl.Expr:
    """r - mean"""
    return baseline.centred / baseline.scale


def rloo(baseline: Baseline, _: Advantage) -> pl.Expr:
    """r - the mean of the others, which is (r - mean) * n / (n - 1)"""
    return divide(baseline.centred * baseline.size, baseline.size - 1.0) / baseline.scale


ESTIMATORS: dict[str, Callable[[Baseline, Advantage], pl.Expr]] = {"grpo": grpo, "dr_grpo": dr_grpo, "rloo": rloo}


def add_baselines(frame: pl.DataFrame, reward: pl.Expr, groups: pl.DataFrame, settings: Advantage) -> pl.DataFrame:
    """Give each group the `size`, `mean` and `std` of its baseline, and whether that has `no_contrast`."""
    tally = Tally(frame, reward, groups.height)
    low, high = tally.min(), tally.max()
    scale = pl.lit(1.0)
    if tally.largest() > 1e100:
        # Groups whose squared rewards would overflow are shrunk. A power of two changes no digit.
        scale = pl.when((low < -1e100) | (high > 1e100)).then(2.0**-600).otherwise(1.0)
        tally = Tally(frame, reward * of_its_group(pl.select(scale).to_series()), groups.height)
    statistics = {"size": tally.count(), "mean": tally.mean(), "std": tally.std(settings.ddof)}
    return groups.hstack([column.alias(name) for name, column in statistics.items()]).with_columns(
        no_contrast=is_flat(pl.lit(low), pl.lit(high)), scale=scale
    )


def advantage(groups: pl.DataFrame, settings: Advantage) -> pl.Expr:
    """Each record's advantage within its group: exactly 0 where that has no contrast, as a group of one hasn't."""
    if settings.estimator == "none":
        return pl.lit(None, pl.Float64)
    flat, mean, std, size = (of_its_group(groups[name]) for name in ("no_contrast", "mean", "std", "size"))
    scale = pl.lit(1.0) if groups["scale"].min() == 1 else of_its_group(groups["scale"])
    baseline = Baseline(pl.col("shaped_reward") * scale - mean, std, size, scale)
    return pl.when(flat).then(0.0).otherwise(finite(ESTIMATORS[settings.estimator](baseline, settings)))
