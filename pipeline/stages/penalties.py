"""From the training reward to the shaped reward: the built-in penalties, and the user's own terms.

An included record, or one whose cost is unknown, takes the largest cost among its group's eligible records.
Being cut off or crashing early therefore earns nothing.
"""

import polars as pl

from pipeline.config.expressions import Expression
from pipeline.config.policy_sections import Penalty
from pipeline.errors import Refused
from pipeline.stages.arithmetic import divide, finite
from pipeline.stages.columns import derive, require
from pipeline.stages.expressions import evaluate
from pipeline.stages.rewards import GRADE
from pipeline.stages.tally import Tally, group_count, of_its_group
from pipeline.vocabulary import PENALTY_COLUMN
from pipeline.wording import place_of, setting

_IS_ELIGIBLE = pl.col("training_reward").is_not_null()


def _largest_in_group(records: pl.DataFrame, value: pl.Expr) -> pl.Expr:
    return of_its_group(Tally(records, pl.when(_IS_ELIGIBLE).then(value), group_count(records)).max())


def _own_or_largest(value: pl.Expr, largest: pl.Expr) -> pl.Expr:
    return pl.when(pl.col("included") | value.is_null()).then(largest).otherwise(value)


def _length_costs(records: pl.DataFrame, penalty: Penalty) -> dict[str, pl.Expr]:
    """Both grow with length, so the largest cost in a group is that of its longest record."""
    overlong = penalty.overlong
    if not (overlong.max_tokens or penalty.length.weight):
        return {}
    require(records, "output_tokens", "penalty.length" if penalty.length.weight else "penalty.overlong")
    longest = _largest_in_group(records, pl.col("output_tokens"))
    tokens = _own_or_largest(pl.col("output_tokens"), longest)
    costs = {}
    if overlong.max_tokens and overlong.buffer:
        into_buffer = tokens - (overlong.max_tokens - overlong.buffer)
        costs["overlong"] = overlong.weight * divide(into_buffer, overlong.buffer).clip(0.0, 1.0)
    if penalty.length.weight:
        costs["length"] = penalty.length.weight * pl.when(longest > 0).then(divide(tokens, longest).clip(0.0, 1.0))
    return costs


def _refuse_a_bonus(records: pl.DataFrame, column: str, term: Expression) -> None:
    """A negative cost would let an included record train above 0."""
    is_bonus = (pl.col(column) < 0) & _IS_ELIGIBLE & ~pl.col("included")
    if not records.select(is_bonus.any()).item():
        return
    first = records.filter(is_bonus).row(0, named=True)
    raise Refused(
        f"{term.key} is {first[column]:g} for {place_of(first)}, and a cost is 0 or more. Put a bonus into "
        f"reward.formula, or give the cost a floor: {setting(term.key, f'greatest(0, {term.sql})')}"
    )


def add_shaped_reward(records: pl.DataFrame, penalty: Penalty) -> pl.DataFrame:
    """Add a `penalty_<name>` column for each penalty that is set, and `shaped_reward`, with all subtracted."""
    costs = _length_costs(records, penalty)
    for name, sql in penalty.terms.items():
        column = PENALTY_COLUMN + name
        term = Expression(f"penalty.terms.{name}", sql, "number")
        records = records.with_columns(evaluate(records, term).alias(column))
        _refuse_a_bonus(records, column, term)
        cost = pl.col(column).clip(lower_bound=0.0)
        costs[name] = _own_or_largest(cost, _largest_in_group(records, cost))
    if costs:
        records = derive(records, **{PENALTY_COLUMN + name: cost.fill_null(0.0) for name, cost in costs.items()})
    return records.with_columns(shaped_reward=_less_penalties(pl.col("training_reward"), penalty))


def _less_penalties(reward: pl.Expr, penalty: Penalty) -> pl.Expr:
    costs = [pl.col(PENALTY_COLUMN + name) for name in sorted(penalty.names)]
    return finite(reward - sum(costs[1:], costs[0])) if costs else reward


def penalised_grade(penalty: Penalty) -> pl.Expr:
    """What a record that doesn't train is worth in a baseline, for `advantage.keep_in_baseline`."""
    return _less_penalties(GRADE, penalty)
