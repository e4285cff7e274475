"""Groups: which records are compared with one another, and applying the rules that reject a whole group."""

import polars as pl

from pipeline.config.functions import is_function
from pipeline.config.policy import Policy
from pipeline.stages.arithmetic import is_flat
from pipeline.stages.columns import POSITION, SLICE, UNDECIDED, field, record_id, require
from pipeline.stages.decisions import NO_DECISION, first_that_applies, got_past
from pipeline.stages.estimators import estimator_named
from pipeline.stages.rules import RULES
from pipeline.stages.rules.base import GroupRule
from pipeline.stages.tally import Tally, group_count
from pipeline.vocabulary import kept_name

DEFAULT_KEY = ("run_id", "environment", "step", "task_id", "group_id")
# Each of these joins the key only for a record that has none of the fields after it.
_FALLBACKS = {"model": ("group_id",), "policy_step": ("step", "group_id")}


def _chosen_field(records: pl.DataFrame, name: str) -> pl.Expr:
    if name == "trajectory_id":
        return record_id(records)
    column = name if name == "source" else kept_name(name)
    require(records, column, "groups.by")
    return pl.col(column)


def group_fields(records: pl.DataFrame, policy: Policy) -> dict[str, pl.Expr]:
    """The values that a group's records share, by name. Fields that no record has are left out."""
    if policy.groups.by is not None:
        return {name: _chosen_field(records, name) for name in policy.groups.by}
    names = (*DEFAULT_KEY, "token_budget") if policy.density_aware_training else DEFAULT_KEY
    fields = {name: pl.col(name) for name in names if name in records}
    for name, preferred in _FALLBACKS.items():
        may_be_needed = all(other not in records or records[other].has_nulls() for other in preferred)
        if name in records and may_be_needed:
            lacks_them = pl.all_horizontal(field(records, other).is_null() for other in preferred)
            fields[name] = pl.when(lacks_them).then(name)
    return fields


def is_ungrouped(records: pl.DataFrame, policy: Policy) -> pl.Expr:
    """True for a record that names no task or group. It stands alone, with a null advantage."""
    if policy.groups.by is not None:
        return pl.lit(False)
    return field(records, "task_id").is_null() & field(records, "group_id").is_null()


def number_groups(records: pl.DataFrame, policy: Policy) -> pl.Series:
    """`group_key`: groups numbered from 0 by the arrival of their last record; null for invalid and duplicate ones."""
    fields = {f"@{name}": value for name, value in group_fields(records, policy).items()}
    position = pl.col("position")
    last_in_group = position.max().over(list(fields)) if fields else position.max()
    last = pl.when(pl.col("alone") | position.is_null()).then(position).otherwise(last_in_group)
    closes_its_group = (position == pl.col("last")).fill_null(False)
    return (
        records.lazy()
        .select(**fields, position=pl.when(got_past("duplicate")).then(POSITION), alone=is_ungrouped(records, policy))
        .select(position, last=last)
        .select(group_key=(closes_its_group.cum_sum() - 1).gather("last"))
        # Streaming groups a long table faster, but takes a millisecond to start.
        .collect(engine="streaming" if records.height > SLICE else "in-memory")
        .to_series()
    )


def _is_flat_in(values: Tally) -> pl.Expr:
    return is_flat(pl.lit(values.min()), pl.lit(values.max()))


def summarise_groups(records: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """One row for each `group_key`, in order, with the columns that a `GroupRule` sees."""
    count = group_count(records)
    rewards = Tally(records, pl.when(UNDECIDED).then("training_reward"), count)
    groups = pl.DataFrame({"eligible": rewards.count(), "low": rewards.min(), "high": rewards.max()})
    estimator = policy.advantage.estimator
    contrasted = [] if is_function(estimator) else estimator_named(estimator).contrasted(policy)
    if not contrasted:
        return groups.with_columns(flat=is_flat(pl.col("low"), pl.col("high")))
    each_is_flat = [_is_flat_in(Tally(records, pl.when(UNDECIDED).then(value), count)) for value in contrasted]
    return groups.with_columns(flat=pl.all_horizontal(each_is_flat))


def judge_groups(groups: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Give rejected groups their decision. The rules see `training_reward`, before penalties."""
    rejected = {rule.decision: rule.rejects(policy) for rule in RULES if isinstance(rule, GroupRule)}
    applicable = {decision: applies for decision, applies in rejected.items() if applies is not None}
    return groups.with_columns(first_that_applies(applicable, earlier=NO_DECISION))
