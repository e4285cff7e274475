"""The decision `error`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rules.base import FlagRule, Rejection


class Error(FlagRule):
    """The rollout crashed. That is a failure, even if it has a grade."""

    decision = "error"
    order = 130
    meaning = "crashed"
    setting = "train_on_error=true"

    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """Unless `train_on_error`."""
        return None if policy.train_on_error else Rejection(pl.col("ending") == "error")
