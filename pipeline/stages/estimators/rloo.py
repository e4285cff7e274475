"""RLOO: REINFORCE with a leave-one-out baseline."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.arithmetic import divide
from pipeline.stages.baselines import Baseline
from pipeline.stages.estimators import BaselineOf, Estimator


class Rloo(Estimator):
    """Compares a reward with the mean of the others in its group."""

    def advantage(self, reward: Baseline, baseline_of: BaselineOf, policy: Policy) -> pl.Expr:
        """r - the mean of the others, which is (r - mean) * n / (n - 1)"""
        return reward.zero_if_flat(divide(reward.centred * reward.size, reward.size - 1.0) / reward.scale)
