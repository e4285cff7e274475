"""Counting decided records for a manifest. The batch job and a gate's spool both count here."""

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.arithmetic import finite
from pipeline.stages.cautions import find_cautions
from pipeline.stages.decisions import DECISION, decided_as
from pipeline.stages.failure_limit import COUNTED, IS_FAILURE
from pipeline.stages.totals import Totals, in_rule_order
from pipeline.vocabulary import COMPONENT, COMPONENT_COLUMN, PENALTY_COLUMN


def _value_counts(column: pl.Series) -> dict[str, int]:
    return dict(column.drop_nulls().value_counts().iter_rows())


def _numbers_used(column: pl.Series) -> int:
    """How many different values there are in a column that counts without gaps, as `batch_id` does."""
    lowest = column.min()
    highest = column.max()
    return highest - lowest + 1 if isinstance(lowest, int) and isinstance(highest, int) else 0


def _numbered_from_zero(group_key: pl.Series) -> pl.Series:
    """A gate's groups go on counting from its start, and a `Tally` has room for every number."""
    lowest = group_key.min()
    return (group_key - lowest if isinstance(lowest, int) and lowest else group_key).cast(pl.UInt32)


def _rounded(mean: float) -> float:
    """The last digits of a mean depend on how Polars happened to split the sum."""
    return float(f"{mean:.10g}")


def _term_means(records: pl.DataFrame, policy: Policy) -> dict[str, float]:
    terms = {}
    for name in policy.component_names:
        # Before it is written, a component is a working column.
        terms[COMPONENT_COLUMN + name] = COMPONENT + name if COMPONENT + name in records else COMPONENT_COLUMN + name
    terms |= {PENALTY_COLUMN + name: PENALTY_COLUMN + name for name in policy.penalty.names}
    if not terms or not records["batch_id"].count():
        return {}
    is_admitted = pl.col("batch_id").is_not_null()
    means = records.select(
        finite(pl.col(column).fill_null(0).filter(is_admitted).mean()).fill_nan(0).alias(term)
        for term, column in terms.items()
        if column in records
    )
    return {mean.name: _rounded(mean.item()) for mean in means}


def count_totals(records: pl.DataFrame, policy: Policy) -> Totals:
    """The totals of decided records, or of a `decisions` table. They must hold whole groups and batches."""
    records = records.with_columns(pl.col("decision").cast(DECISION), _numbered_from_zero(records["group_key"]))
    decisions = in_rule_order(_value_counts(records["decision"]))
    filtered_by = {}
    if "filtered" in decisions:
        details = records.select(pl.col("detail").filter(decided_as("filtered"))).to_series()
        filtered_by = dict(sorted(_value_counts(details).items()))
    admitted_reward = pl.col("training_reward").filter(pl.col("batch_id").is_not_null())
    counted, failures, mean = records.select(
        counted=COUNTED.sum(),
        failures=IS_FAILURE.sum(),
        mean=finite(admitted_reward.mean()).fill_nan(None),
    ).row(0)
    return Totals(
        records=records.height,
        decisions=decisions,
        filtered_by=filtered_by,
        counted=counted,
        failures=failures,
        groups=_numbers_used(records["group_index"]),
        batches=_numbers_used(records["batch_id"]),
        mean_training_reward=None if mean is None else _rounded(mean),
        term_means=_term_means(records, policy),
        cautions=find_cautions(records, policy),
    )
