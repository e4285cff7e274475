"""The decision `all_fail`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rules.base import Case, GroupRule


class AllFail(GroupRule):
    """No attempt in the group earned anything."""

    decision = "all_fail"
    order = 410
    meaning = "its whole group failed"
    setting = "train_on_all_fail=true"

    def rejects(self, policy: Policy) -> pl.Expr | None:
        """Flat and at most 0, unless `train_on_all_fail`."""
        return None if policy.train_on_all_fail else pl.col("flat") & (pl.col("low") <= 0)

    def remedy(self, case: Case) -> str:
        """Its group is flat too, so both flags must allow it."""
        also = "" if case.policy.train_on_zero_advantage else " train_on_zero_advantage=true"
        return f"{self.setting}{also}"
