"""The decision `small_group`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rules.base import Case, GroupRule


class SmallGroup(GroupRule):
    """Too few records are left in the group for a baseline to mean much."""

    decision = "small_group"
    order = 400
    meaning = "too few of its group are eligible"
    setting = "groups.min_size"

    def rejects(self, policy: Policy) -> pl.Expr | None:
        """Fewer eligible records than `groups.min_size`."""
        return pl.col("eligible") < policy.groups.smallest

    def remedy(self, case: Case) -> str:
        """The largest `min_size` that admits its group."""
        return f"groups.min_size={case.eligible_in_group}"
