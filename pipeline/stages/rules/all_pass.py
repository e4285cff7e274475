"""The decision `all_pass`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rules.base import Case, GroupRule


class AllPass(GroupRule):
    """Every attempt in the group earned the full reward."""

    decision = "all_pass"
    order = 420
    meaning = "its whole group passed"
    setting = "train_on_all_pass=true"

    def rejects(self, policy: Policy) -> pl.Expr | None:
        """Flat and at least 1, unless `train_on_all_pass`."""
        return None if policy.train_on_all_pass else pl.col("flat") & (pl.col("high") >= 1)

    def remedy(self, case: Case) -> str:
        """Its group is flat too, so both flags must allow it."""
        also = "" if case.policy.train_on_zero_advantage else " train_on_zero_advantage=true"
        return f"{self.setting}{also}"
