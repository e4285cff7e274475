"""The records that a run leaves for the next one to judge again: which they are, and the file that holds them.

They are stored as they were read, before any rule saw them, so that their input need not be parsed again.
"""

import polars as pl

from pipeline import storage
from pipeline.config.policy import Policy
from pipeline.runs.folder import RunFolder, damage_in
from pipeline.runs.manifest import StoredFile
from pipeline.sources import parquet
from pipeline.stages.columns import is_coded
from pipeline.stages.decisions import DECISION, decided_as
from pipeline.stages.duplicates import identity_fields
from pipeline.stages.groups import is_ungrouped, number_groups

# For how many calls a ready record has waited for the rest of its group. Null while its `status` is not ready.
WAITS = "@waits"
# For a group that was left over after the last full batch: the `group_key` that it had.
EARLIER_GROUP_KEY = "@earlier_group_key"
# True for a record of such a group that has its final decision. It is kept only for its part in the baseline.
IS_FINAL = "@is_final"
STATE = pl.Schema({WAITS: pl.UInt32, EARLIER_GROUP_KEY: pl.Int64, IS_FINAL: pl.Boolean})
# A record's position in the table that was read, before `input.order_by` sorted it.
AS_READ = "@as_read"

IS_WAITING = decided_as("pending", "remainder")
_IS_HELD = "@is_held"


def read_waiting(run: RunFolder) -> pl.DataFrame:
    """The records that a run left. Even with none, the table has a column for every field seen so far."""
    path = run.checked_path("series", run.manifest.in_series.waiting)
    with damage_in([run], pl.exceptions.PolarsError):
        return parquet.scan(path).collect()


def write_waiting(waiting: pl.DataFrame, path: str) -> StoredFile:
    """Store what `left_waiting` gave."""
    with_text = waiting.cast({name: pl.String for name, dtype in waiting.schema.items() if is_coded(dtype)})
    with storage.open_write(path) as file:
        with_text.write_parquet(file)
    return StoredFile.at(path, waiting.height)


def hold_short_groups(prepared: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Decide `pending` for the ready records of each group that is short of `groups.size` and may still wait."""
    size = policy.groups.size
    if size is None or not policy.groups.max_wait_runs or prepared.is_empty():
        return prepared.with_columns(pl.lit(False).alias(_IS_HELD))
    waits = pl.col(WAITS).fill_null(0)
    if "trajectory_id" in prepared and prepared[WAITS].count():
        # Otherwise a record that is written again every night would wait for ever.
        waits = waits.max().over(pl.struct(identity_fields(prepared)))
    is_ready = ~decided_as("invalid", "duplicate", "pending")
    groups = prepared.with_columns(number_groups(prepared, policy), waits.alias(WAITS))
    ready = is_ready.sum().over("group_key")
    waited = pl.col(WAITS).max().over("group_key")
    was_judged_before = pl.col(EARLIER_GROUP_KEY).is_not_null().any().over("group_key")
    may_wait = (waited < policy.groups.max_wait_runs) & ~was_judged_before & ~is_ungrouped(prepared, policy)
    groups = groups.with_columns((is_ready & (ready < size) & may_wait).alias(_IS_HELD), ready.alias("@ready"))

    is_held = pl.col(_IS_HELD)
    reason = pl.format(f"Its group has {{}} of {size} records, so it waits for the series' next call.", "@ready")
    return groups.with_columns(
        (waited + 1).cast(pl.UInt32).alias(WAITS),
        decision=pl.when(is_held).then(pl.lit("pending", DECISION)).otherwise("decision"),
        detail=pl.when(is_held).then(reason).otherwise("detail" if "detail" in prepared else None),
    ).drop("group_key", "@ready")


def left_waiting(as_read: pl.DataFrame, decided: pl.DataFrame) -> pl.DataFrame:
    """The rows of `as_read` that the next call needs, in arrival order, with `STATE`."""
    leftover_groups = decided.select(pl.col("group_key").filter(decided_as("remainder")).unique()).to_series()
    in_leftover_group = pl.col("group_key").is_in(leftover_groups.implode()).fill_null(False)
    kept = decided.filter(IS_WAITING | in_leftover_group)
    is_unready = decided_as("pending") & ~pl.col(_IS_HELD)
    state = kept.select(
        pl.when(~is_unready).then(pl.col(WAITS).fill_null(0)).alias(WAITS),
        pl.when(in_leftover_group & ~is_unready).then("group_key").alias(EARLIER_GROUP_KEY),
        (~IS_WAITING).alias(IS_FINAL),
    )
    return as_read[kept[AS_READ]].with_columns(state.cast(STATE))
