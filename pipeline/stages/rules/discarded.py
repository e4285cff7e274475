"""The decision `discarded`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.rules.base import EndingRule, Rejection


class Discarded(EndingRule):
    """The rollout was stopped from outside, so it neither trains nor fails."""

    decision = "discarded"
    order = 100
    meaning = "stale or cancelled, so it says nothing of the policy"

    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """Under every policy."""
        return Rejection(pl.col("ending") == "discarded")
