"""Applying the rules that judge one record at a time."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.columns import UNDECIDED
from pipeline.stages.decisions import decided_as, first_that_applies
from pipeline.stages.rewards import GRADE, add_grade
from pipeline.stages.rules import RULES
from pipeline.stages.rules.base import EndingRule, FilterRule, RecordRule, Rejection

# True for a record that stays in its group's baseline without training, by `advantage.keep_in_baseline`.
MASKED = "@masked"


def _rejections(records: pl.DataFrame, policy: Policy, kind: type[RecordRule]) -> dict[str, Rejection]:
    found = {rule.decision: rule.rejects(records, policy) for rule in RULES if isinstance(rule, kind)}
    return {decision: rejection for decision, rejection in found.items() if rejection is not None}


def _add_details(records: pl.DataFrame, rejections: dict[str, Rejection]) -> pl.DataFrame:
    details = [
        pl.when(decided_as(decision)).then(rejection.detail)
        for decision, rejection in rejections.items()
        # A column of text is costly in a long table, so none is made for nothing.
        if rejection.detail is not None and records.select(decided_as(decision).any()).item()
    ]
    if not details:
        return records
    earlier = [pl.col("detail")] if "detail" in records else []
    return records.with_columns(detail=pl.coalesce(*details, *earlier))


def screen(records: pl.DataFrame, policy: Policy, *, filters: bool = True) -> pl.DataFrame:
    """Decide `discarded` through `untrainable`. Records that stay undecided are eligible.

    Without `filters` it stops after `ungraded`, which is all that the failure limit needs.
    """
    records = add_grade(records, policy.reward)
    by_ending = _rejections(records, policy, EndingRule)  # type: ignore[type-abstract]
    by_filter = _rejections(records, policy, FilterRule) if filters else {}  # type: ignore[type-abstract]
    rejections = by_ending | by_filter
    added = [first_that_applies({decision: rejection.applies for decision, rejection in rejections.items()})]
    masking = [by_ending[ending].applies for ending in policy.advantage.keep_in_baseline if ending in by_ending]
    if masking:
        is_filtered = pl.any_horizontal(False, *(each.applies.fill_null(False) for each in by_filter.values()))
        added.append((UNDECIDED & pl.any_horizontal(masking) & GRADE.is_not_null() & ~is_filtered).alias(MASKED))
    return _add_details(records.with_columns(added), rejections)
