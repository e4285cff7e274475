"""The decision `zero_advantage`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rules.base import GroupRule


class ZeroAdvantage(GroupRule):
    """The group's rewards are all alike, so comparing them teaches nothing."""

    decision = "zero_advantage"
    order = 430
    meaning = "its group has no contrast"
    setting = "train_on_zero_advantage=true"

    def rejects(self, policy: Policy) -> pl.Expr | None:
        """Flat, unless `train_on_zero_advantage`."""
        return None if policy.train_on_zero_advantage else pl.col("flat")
