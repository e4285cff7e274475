"""Dr. GRPO: GRPO without the division, which gives nearly solved tasks extra weight."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.baselines import Baseline
from pipeline.stages.estimators import BaselineOf, Estimator


class DrGrpo(Estimator):
    """Compares a reward with its group's mean."""

    def advantage(self, reward: Baseline, baseline_of: BaselineOf, policy: Policy) -> pl.Expr:
        """r - mean"""
        return reward.zero_if_flat(reward.centred / reward.scale)
