"""Advantages: from a built-in estimator or the user's own, and whitening them afterwards."""

import numpy as np
import polars as pl

from pipeline.config.functions import load_function
from pipeline.config.policy import Policy
from pipeline.config.policy_sections import Advantage
from pipeline.errors import Refused
from pipeline.stages.arithmetic import divide, finite, is_flat
from pipeline.stages.baselines import Baseline
from pipeline.stages.columns import UNDECIDED, require
from pipeline.stages.eligibility import MASKED
from pipeline.stages.estimators import estimator_named
from pipeline.stages.groups import is_ungrouped
from pipeline.stages.penalties import penalised_grade
from pipeline.stages.tally import group_count
from pipeline.wording import describe_record


def built_in_advantage(records: pl.DataFrame, policy: Policy) -> pl.Expr:
    """The advantage of each undecided record within its group."""
    reward = pl.col("shaped_reward")
    in_baseline = UNDECIDED
    if MASKED in records:
        reward = pl.when(MASKED).then(penalised_grade(policy.penalty)).otherwise(reward)
        in_baseline = UNDECIDED | pl.col(MASKED)

    def baseline_of(value: pl.Expr) -> Baseline:
        return Baseline(records, value, in_baseline, group_count(records), policy.advantage.ddof)

    estimator = estimator_named(policy.advantage.estimator)
    advantage = finite(estimator.advantage(baseline_of(reward), baseline_of, policy))
    return pl.when(~is_ungrouped(records, policy)).then(advantage) if estimator.needs_a_group else advantage


def _call_estimator(name: str, batch: pl.DataFrame) -> pl.Series:
    function = load_function(name)
    try:
        given = function(batch)
        if isinstance(given, pl.Expr):
            given = batch.with_columns(advantage=given)["advantage"]
        advantages = np.asarray(given, dtype=np.float64)
    except Exception as error:
        raise Refused(
            f"advantage.estimator={name} failed with {type(error).__name__}: {error}. It is given one batch's "
            "decisions as a Polars frame, and must return a number for each row."
        ) from error
    if advantages.shape != (batch.height,):
        raise Refused(
            f"advantage.estimator={name} returned values of shape {advantages.shape} for {batch.height} records. "
            "Return one number for each row, in order."
        )
    faulty = np.flatnonzero(~np.isfinite(advantages))
    if len(faulty):
        record = describe_record(batch.row(faulty[0], named=True))
        raise Refused(f"advantage.estimator={name} gave no finite number for {record}. Return 0 where it has none.")
    return pl.Series(advantages)


def users_advantages(admitted: pl.DataFrame, policy: Policy) -> pl.Series:
    """Call the user's estimator once for each batch of a `decisions` table that is in batch order."""
    policy.refuse_unnamed_code()
    batches = admitted.partition_by("batch_id")
    return pl.concat([_call_estimator(policy.advantage.estimator, batch) for batch in batches])


def _weights(admitted: pl.DataFrame, settings: Advantage) -> pl.Expr:
    if settings.whiten == "rollouts":
        return pl.lit(1.0)
    require(admitted, "output_tokens", "advantage.whiten=tokens")
    tokens = pl.col("output_tokens").cast(pl.Float64)
    return tokens.fill_null(tokens.mean().over("batch_id")).fill_null(1.0)


def _sum_over_batch(values: pl.Expr, table: pl.DataFrame) -> pl.Series:
    """NumPy adds in order, so the last bit is the same however the batches were cut into calls."""
    batch_ids = table["batch_id"].to_numpy()
    sums = np.bincount(batch_ids, table.select(values.fill_null(0.0)).to_series().to_numpy())
    return pl.Series(sums[batch_ids])


def whitened(admitted: pl.DataFrame, settings: Advantage) -> pl.Series:
    """(a - mean) / (std + epsilon) over each batch, for records in batch order. A null advantage takes no part."""
    value = pl.col("value")
    weight = pl.col("weight")
    # Shrinking by a power of two changes no digit, and keeps the squares of huge advantages finite.
    scale = pl.when(pl.col("advantage").abs().max().over("batch_id") > 1e100).then(2.0**-600).otherwise(1.0)
    table = admitted.select(
        "batch_id",
        scale=scale,
        value=pl.col("advantage") * scale,
        weight=pl.when(pl.col("advantage").is_not_null()).then(_weights(admitted, settings)),
    )
    table = table.with_columns(total=_sum_over_batch(weight, table), weighted=_sum_over_batch(weight * value, table))
    table = table.with_columns(centred=value - divide(pl.col("weighted"), pl.col("total")))
    table = table.with_columns(squares=_sum_over_batch(weight * pl.col("centred") ** 2, table))
    std = divide(pl.col("squares"), (pl.col("total") - settings.ddof).clip(lower_bound=1.0)).sqrt()
    counted = pl.when(weight > 0).then(value)
    has_contrast = ~is_flat(counted.min().over("batch_id"), counted.max().over("batch_id"))
    standard_score = finite(divide(pl.col("centred"), std + settings.epsilon * pl.col("scale")))
    return table.select(pl.when(has_contrast).then(standard_score).when(value.is_not_null()).then(0.0)).to_series()
