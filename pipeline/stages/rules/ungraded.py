"""The decision `ungraded`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rewards import GRADE
from pipeline.stages.rules.base import FlagRule, Rejection


class Ungraded(FlagRule):
    """The rollout finished, but has no grade. That is a failure."""

    decision = "ungraded"
    order = 140
    meaning = "finished with no grade"
    setting = "train_on_error=true"

    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """Unless `train_on_error`."""
        return None if policy.train_on_error else Rejection((pl.col("ending") == "done") & GRADE.is_null())
