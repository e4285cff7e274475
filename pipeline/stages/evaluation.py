"""How a record counts in evaluation. No training flag or filter has a say."""

import polars as pl

from pipeline.stages.failure_limit import COUNTED

_OUTCOME = pl.Enum(["scored", "failed"])


def evaluation_columns() -> dict[str, pl.Expr]:
    """A cut-off rollout earns nothing but keeps a negative grade; an error or a missing grade is `failed`."""
    ending = pl.col("ending")
    reward = pl.col("reward")
    value = pl.when(ending == "truncation").then(pl.min_horizontal(reward, 0.0)).when(ending != "error").then(reward)
    outcome = pl.when(value.is_null()).then(pl.lit("failed", _OUTCOME)).otherwise(pl.lit("scored", _OUTCOME))
    return {"eval_outcome": pl.when(COUNTED).then(outcome), "eval_reward": pl.when(COUNTED).then(value)}
