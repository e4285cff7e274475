"""GRPO, from DeepSeekMath."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.baselines import Baseline
from pipeline.stages.estimators import BaselineOf, Estimator


class Grpo(Estimator):
    """Compares a reward with its group, in standard deviations."""

    def advantage(self, reward: Baseline, baseline_of: BaselineOf, policy: Policy) -> pl.Expr:
        """(r - mean) / (std + epsilon)"""
        return reward.standard_score(policy.advantage.epsilon)
