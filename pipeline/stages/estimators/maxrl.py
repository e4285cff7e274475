"""MaxRL: the rarer a success is in its group, the more it counts."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.arithmetic import divide
from pipeline.stages.baselines import Baseline
from pipeline.stages.estimators import BaselineOf, Estimator


class MaxRl(Estimator):
    """Compares a reward with its group's mean, as a share of that mean."""

    def advantage(self, reward: Baseline, baseline_of: BaselineOf, policy: Policy) -> pl.Expr:
        """(r - mean) / mean, and 0 if the mean is at most 0"""
        return reward.zero_if_flat(pl.when(reward.mean > 0).then(divide(reward.centred, reward.mean)).otherwise(0.0))
