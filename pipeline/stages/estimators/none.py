"""No estimator, for trainers that work advantages out themselves."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.baselines import Baseline
from pipeline.stages.estimators import BaselineOf, Estimator


class NoAdvantage(Estimator):
    """Leaves every advantage null."""

    def advantage(self, reward: Baseline, baseline_of: BaselineOf, policy: Policy) -> pl.Expr:
        """Null"""
        return pl.lit(None, pl.Float64)
