"""From the recorded reward to the one that trainers get. Each step adds a column and changes none."""

import sys

import polars as pl

from pipeline.config.policy import Penalty, Policy, Reward
from pipeline.stages.columns import UNDECIDED, derive, got_past, require
from pipeline.stages.tally import Tally, group_count, of_its_group
from pipeline.vocabulary import COMPONENT

# An eligible record that is not a graded normal ending is there because a flag included it.
INCLUDED = pl.col("@included")


def finite(value: pl.Expr) -> pl.Expr:
    return value.clip(-sys.float_info.max, sys.float_info.max)


def divide(top: pl.Expr, bottom: pl.Expr | float) -> pl.Expr:
    """Correctly rounded. Polars multiplies by the inverse of a constant divisor, and then 49 / 49 is below 1."""
    return top / (top * 0.0 + bottom)


def grade(reward: Reward) -> pl.Expr:
    """What the grade is worth after `reward.weights` and `reward.range`; null for no grade."""
    value = pl.col("reward")
    if reward.weights:
        parts = [pl.col(COMPONENT + name) * weight for name, weight in sorted(reward.weights.items())]
        total = sum(parts[1:], parts[0])
        value = pl.when(value.is_not_null() & total.is_finite()).then(total)
    if reward.range:
        low, high = reward.range
        value = divide(value.clip(low, high) - low, high - low)
    return value


def add_training_reward(frame: pl.DataFrame, reward: Reward) -> pl.DataFrame:
    """For eligible records: the grade of a finished attempt, and exactly 0 for an included one."""
    value = grade(reward)
    finished = (pl.col("ending") == "done") & value.is_not_null()
    return frame.with_columns(
        (UNDECIDED & ~finished).alias("@included"),
        training_reward=pl.when(UNDECIDED).then(pl.when(finished).then(value).otherwise(0.0)),
    )


def _cost(tokens: pl.Expr, longest: pl.Expr, penalty: Penalty) -> pl.Expr:
    cost = pl.lit(0.0)
    overlong = penalty.overlong
    if overlong.max_tokens and overlong.buffer:
        cost += overlong.weight * divide(tokens - (overlong.max_tokens - overlong.buffer), overlong.buffer).clip(
            0.0, 1.0
        )
    if penalty.length.weight:
        cost += penalty.length.weight * pl.when(longest > 0).then(divide(tokens, longest).clip(0.0, 1.0)).otherwise(0.0)
    return cost.fill_null(0.0)


def add_shaped_reward(frame: pl.DataFrame, policy: Policy) -> tuple[pl.DataFrame, pl.Expr]:
    """Subtract the penalties. Also gives the rewards that make up a group's mean and deviation.

    Both penalties grow with length, so the largest in a group is its longest record's. Included records and
    those of unknown length take that one: being cut off or crashing early earns nothing.
    """
    shaped, masked = pl.col("training_reward"), grade(policy.reward)
    penalty = policy.penalty
    if penalty.overlong.max_tokens or penalty.length.weight:
        require(frame, "output_tokens", "penalty.length" if penalty.length.weight else "penalty.overlong")
        tokens = pl.col("output_tokens")
        longest = of_its_group(Tally(frame, pl.when(got_past("filtered")).then(tokens), group_count(frame)).max())
        cost = _cost(pl.when(INCLUDED | tokens.is_null()).then(longest).otherwise(tokens), longest, penalty)
        shaped, masked = finite(shaped - cost), finite(masked - cost)
        frame = derive(frame, shaped_reward=shaped)
    else:
        frame = frame.with_columns(shaped_reward=shaped)
    baseline = pl.when(UNDECIDED).then("shaped_reward")
    return frame, baseline.when("@masked").then(masked) if "@masked" in frame else baseline
