"""The decision `timeout`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rules.base import FlagRule, Rejection


class Timeout(FlagRule):
    """The rollout ran out of time."""

    decision = "timeout"
    order = 120
    meaning = "ran out of time"
    setting = "train_on_timeout=true"

    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """Unless `train_on_timeout`."""
        return None if policy.train_on_timeout else Rejection(pl.col("ending") == "timeout")
