"""Groups: which records are compared with one another, and the rules that reject a whole group."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.columns import (
    DECISION,
    POSITION,
    SLICE,
    UNDECIDED,
    field,
    first_that_applies,
    got_past,
    record_id,
    require,
)
from pipeline.stages.tally import Tally, group_count
from pipeline.vocabulary import kept_name

DEFAULT_KEY = ("run_id", "environment", "step", "task_id", "group_id")


def group_key(frame: pl.DataFrame, policy: Policy) -> dict[str, pl.Expr]:
    """The values that a group's records share, by name. Fields that no record has are left out."""
    if policy.groups.by is not None:
        columns = {name: name if name == "source" else kept_name(name) for name in policy.groups.by}
        for column in set(columns.values()) - {"trajectory_id"}:
            require(frame, column, "groups.by")
        return {name: record_id(frame) if name == "trajectory_id" else pl.col(col) for name, col in columns.items()}
    names = (*DEFAULT_KEY, "token_budget") if policy.density_aware_training else DEFAULT_KEY
    key = {name: pl.col(name) for name in names if name in frame}
    if "policy_step" in frame and all(name not in frame or frame[name].has_nulls() for name in ("step", "group_id")):
        key["policy_step"] = pl.when(field(frame, "step").is_null() & field(frame, "group_id").is_null()).then(
            "policy_step"
        )
    return key


def is_ungrouped(frame: pl.DataFrame, policy: Policy) -> pl.Expr:
    """True for a record that names no task or group. It stands alone, with a null advantage."""
    if policy.groups.by is not None:
        return pl.lit(False)
    return field(frame, "task_id").is_null() & field(frame, "group_id").is_null()


def number_groups(frame: pl.DataFrame, policy: Policy) -> pl.Series:
    """`group_key`: groups numbered from 0 by the arrival of their last record; null for invalid and duplicate ones."""
    key = {f"@{name}": value for name, value in group_key(frame, policy).items()}
    own, last = pl.col("own"), pl.col("last")
    shared = own.max().over(list(key)) if key else own.max()
    return (
        frame.lazy()
        .select(**key, own=pl.when(got_past("duplicate")).then(POSITION), alone=is_ungrouped(frame, policy))
        .select(own, last=pl.when(pl.col("alone") | own.is_null()).then(own).otherwise(shared))
        .select(group_key=((own == last).fill_null(False).cum_sum() - 1).gather(last))
        # Streaming groups a long table faster, but takes a millisecond to start.
        .collect(engine="streaming" if frame.height > SLICE else "in-memory")
        .to_series()
    )


def is_flat(low: pl.Expr, high: pl.Expr) -> pl.Expr:
    """Whether rewards differ by no more than float32 rounding."""
    return high - low <= 1e-6 * pl.max_horizontal(low.abs(), high.abs()) + 1e-12


def summarise_groups(frame: pl.DataFrame) -> pl.DataFrame:
    """One row per `group_key`, in order, with what the group rules need."""
    standing = Tally(frame, pl.when(UNDECIDED).then("training_reward"), group_count(frame))
    return pl.DataFrame({"eligible": standing.count(), "low": standing.min(), "high": standing.max()})


def judge_groups(groups: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Give rejected groups their decision. The rules see `training_reward`, before penalties."""
    low, high = pl.col("low"), pl.col("high")
    flat = is_flat(low, high)
    rules = {"small_group": pl.col("eligible") < policy.groups.smallest}
    if not policy.train_on_all_fail:
        rules["all_fail"] = flat & (low <= 0)
    if not policy.train_on_all_pass:
        rules["all_pass"] = flat & (high >= 1)
    if not policy.train_on_zero_advantage:
        rules["zero_advantage"] = flat
    return groups.with_columns(first_that_applies(rules, earlier=pl.lit(None, DECISION)))
