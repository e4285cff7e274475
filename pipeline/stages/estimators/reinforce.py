"""REINFORCE. With `advantage.whiten=tokens` it is REINFORCE++."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.baselines import Baseline
from pipeline.stages.estimators import BaselineOf, Estimator


class Reinforce(Estimator):
    """Compares a reward with nothing, so a lone record has an advantage too."""

    needs_a_group = False

    def advantage(self, reward: Baseline, baseline_of: BaselineOf, policy: Policy) -> pl.Expr:
        """r"""
        return pl.col("shaped_reward")
