"""From the recorded reward to the training reward. Each step adds a column and changes none."""

import polars as pl

from pipeline.config.expressions import Expression
from pipeline.config.policy_sections import Reward
from pipeline.stages.arithmetic import divide
from pipeline.stages.columns import UNDECIDED, require
from pipeline.stages.expressions import evaluate
from pipeline.vocabulary import COMPONENT

# What a record's grade is worth after `reward.weights`, `reward.formula` and `reward.range`. Null for no grade.
GRADE = pl.col("@grade")
# A record that ended normally and has a grade. Any other trains only if a flag includes it.
IS_FINISHED = (pl.col("ending") == "done") & GRADE.is_not_null()


def _replacement(records: pl.DataFrame, reward: Reward) -> pl.Expr | None:
    """What takes the place of the recorded reward, if a setting says so."""
    if reward.formula is not None:
        return pl.lit(evaluate(records, Expression("reward.formula", reward.formula, "number")))
    if not reward.weights:
        return None
    total = pl.lit(0.0)
    for name, weight in sorted(reward.weights.items()):
        require(records, COMPONENT + name, "reward.weights")
        total += pl.col(COMPONENT + name) * weight
    return pl.when(total.is_finite()).then(total)


def add_grade(records: pl.DataFrame, reward: Reward) -> pl.DataFrame:
    """Add `GRADE`. A record with no recorded reward has none, whatever its components."""
    grade = pl.col("reward")
    replacement = _replacement(records, reward)
    if replacement is not None:
        grade = pl.when(grade.is_not_null()).then(replacement)
    if reward.range:
        low, high = reward.range
        grade = divide(grade.clip(low, high) - low, high - low)
    return records.with_columns(grade.alias("@grade"))


def add_training_reward(records: pl.DataFrame) -> pl.DataFrame:
    """For eligible records: the grade of a finished attempt, and exactly 0 for an `included` one."""
    return records.with_columns(
        included=UNDECIDED & ~IS_FINISHED,
        training_reward=pl.when(UNDECIDED).then(pl.when(IS_FINISHED).then(GRADE).otherwise(0.0)),
    )
