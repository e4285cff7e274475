"""The decision `off_policy`."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.columns import require
from pipeline.stages.rules.base import Case, FilterRule, Rejection


class OffPolicy(FilterRule):
    """The policy that sampled the record is too far from the one being trained."""

    decision = "off_policy"
    order = 200
    meaning = "sampled by a policy too old, too new or unknown"
    setting = "staleness.max_lag"

    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """The lag is above `staleness.max_lag`, negative or unknown."""
        staleness = policy.staleness
        if staleness.max_lag is None:
            return None
        require(records, "policy_step", "staleness.max_lag")
        if staleness.current_step is None:
            require(records, "step", "staleness.max_lag without staleness.current_step")
        current = pl.col("step") if staleness.current_step is None else staleness.current_step
        lag = current - pl.col("policy_step")
        return Rejection(~lag.is_between(0, staleness.max_lag).fill_null(False))

    def remedy(self, case: Case) -> str:
        """The smallest `max_lag` that admits it."""
        staleness = case.policy.staleness
        current = case.record["step"] if staleness.current_step is None else staleness.current_step
        sampled_at = case.record["policy_step"]
        if current is None or sampled_at is None or current < sampled_at:
            return f"staleness.max_lag=null, as its lag is unknown or negative (policy_step {sampled_at})."
        if staleness.max_lag is not None and current - sampled_at <= staleness.max_lag:
            return "A higher staleness.max_lag: it was measured against the gate's step, which had moved on."
        return f"staleness.max_lag={current - sampled_at} (now {staleness.max_lag})."
