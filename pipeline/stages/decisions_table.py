"""The public `decisions` table, from the stages' working columns."""

from functools import lru_cache

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.columns import FIELD_TYPES, WORD, is_coded, record_id
from pipeline.stages.evaluation import evaluation_columns
from pipeline.stages.failure_limit import IS_FAILURE
from pipeline.vocabulary import COMPONENT, COMPONENT_COLUMN, DECISION_COLUMNS, PENALTY_COLUMN, kept_name

_COUNTERS = ("row", "group_key", "group_index", "batch_id")


@lru_cache(maxsize=64)
def _standard_columns(schema: tuple[tuple[str, pl.DataType], ...], coded: bool) -> tuple[pl.Expr, ...]:
    """Cached, since building these costs a gate more than applying them."""
    types = dict(schema)
    text = WORD if coded else pl.String()
    columns = {}
    for name in DECISION_COLUMNS:
        if name not in types:
            dtype = FIELD_TYPES.get(name, pl.String())
            columns[name] = pl.lit(None, text if dtype == pl.String else dtype)
        elif name in _COUNTERS:
            columns[name] = pl.col(name).cast(pl.Int64)
        elif is_coded(types[name]) and not coded:
            columns[name] = pl.col(name).cast(pl.String)
        else:
            columns[name] = pl.col(name)
    columns |= evaluation_columns()
    columns["counts_as_failure"] = IS_FAILURE
    if not coded:
        columns["eval_outcome"] = columns["eval_outcome"].cast(pl.String)
    return tuple(column.alias(name) for name, column in columns.items())


def _policy_columns(records: pl.DataFrame, policy: Policy, coded: bool) -> list[pl.Expr]:
    """Kept fields, measures, the reward components that settings use, and each penalty."""
    columns = []
    for name in (*map(kept_name, policy.kept_fields), *policy.measure_names):
        if name in records:
            as_text = is_coded(records.schema[name]) and not coded
            columns.append(pl.col(name).cast(pl.String) if as_text else pl.col(name))
    for name in policy.component_names:
        component = pl.col(COMPONENT + name) if COMPONENT + name in records else pl.lit(None, pl.Float64)
        columns.append(component.alias(COMPONENT_COLUMN + name))
    for name in policy.penalty.names:
        column = PENALTY_COLUMN + name
        cost = pl.col(column) if column in records else pl.lit(None, pl.Float64)
        columns.append(pl.when(pl.col("shaped_reward").is_not_null()).then(cost).alias(column))
    return columns


def decisions_table(records: pl.DataFrame, policy: Policy, *, coded: bool = False) -> pl.DataFrame:
    """The public `decisions` columns of decided records.

    `coded` leaves repeated words as codes. Users get text: comparing codes with a word they lack is silently false.
    """
    if "trajectory_id" not in records or records["trajectory_id"].has_nulls():
        records = records.with_columns(trajectory_id=record_id(records))
    standard = _standard_columns(tuple(records.schema.items()), coded)
    return records.select(*standard, *_policy_columns(records, policy, coded))
