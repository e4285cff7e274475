"""MaxRL: the rarer a success is in its group, the more it counts."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.arithmetic import divide
from pipeline.stages.baselines import Baseline
from pipeline.stages.estimators import BaselineOf, Estimator

# The mean of 0.1, 0.2 and -0.3 is 0 but for rounding, and dividing by it would give advantages of 1e16.
_ROUNDING = 1e-7


class MaxRl(Estimator):
    """Compares a reward with its group's mean, as a share of that mean."""

    def advantage(self, reward: Baseline, baseline_of: BaselineOf, policy: Policy) -> pl.Expr:
        """(r - mean) / mean, and 0 if the mean is at most 0"""
        is_positive = reward.mean > _ROUNDING * reward.largest
        return reward.zero_if_flat(pl.when(is_positive).then(divide(reward.centred, reward.mean)).otherwise(0.0))
