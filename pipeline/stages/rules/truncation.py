"""The decision `truncation`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rules.base import FlagRule, Rejection


class Truncation(FlagRule):
    """The rollout was cut off by a limit on its length or turns."""

    decision = "truncation"
    order = 110
    meaning = "cut off"
    setting = "train_on_truncation=true"

    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """Unless `train_on_truncation`."""
        return None if policy.train_on_truncation else Rejection(pl.col("ending") == "truncation")
