"""Deciding one call's records. The stages are those of any job; a series adds waiting, and continues the numbering."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from pipeline.config.settings import Settings
from pipeline.runs.manifest import NextNumbers
from pipeline.runs.series.history import History
from pipeline.runs.series.identities import mark_later_copies
from pipeline.runs.series.waiting import AS_READ, EARLIER_GROUP_KEY, IS_FINAL, hold_short_groups, left_waiting
from pipeline.stages.columns import UNDECIDED, field
from pipeline.stages.decide import Outcome, decide, prepare
from pipeline.stages.decisions import DECISION
from pipeline.stages.rules.pending import Pending

_ID = "@trajectory_id"


class Decided(NamedTuple):
    """One call's decisions, and what it leaves for the next."""

    outcome: Outcome
    waiting: pl.DataFrame
    next_numbers: NextNumbers


def _prepare(as_read: pl.DataFrame, is_settled: pl.Expr, settings: Settings) -> pl.DataFrame:
    records = as_read.with_row_index(AS_READ)
    is_unready = Pending().rejects(records)
    if is_unready is not None and records.select(is_unready.fill_null(False).all()).item():
        # No record is ready yet, and only ready ones must have these fields.
        records = records.with_columns(field(records, name).alias(name) for name in ("reward", "termination_reason"))
    if "trajectory_id" not in records or not records.select(is_settled.any()).item():
        return prepare([records], settings.input)
    # A record whose decision is settled must neither lose to a copy nor beat one, so its id is null during that step.
    hidden = pl.when(~is_settled).then("trajectory_id")
    records = records.with_columns(pl.col("trajectory_id").alias(_ID), trajectory_id=hidden)
    return prepare([records], settings.input).with_columns(trajectory_id=_ID).drop(_ID)


def _keep_final_records_out(prepared: pl.DataFrame, settings: Settings) -> pl.DataFrame:
    """Neither a late grade nor a new policy makes a final record eligible. It may only stay in a baseline."""
    endings = [ending for ending in settings.advantage.keep_in_baseline if not getattr(settings, f"train_on_{ending}")]
    in_baseline = pl.col("ending").cast(pl.String).is_in(endings)
    stays_out = pl.col(IS_FINAL) & UNDECIDED & ~in_baseline
    # Any decision that is not eligible would do: a final record's row is not written again.
    return prepared.with_columns(decision=pl.when(stays_out).then(pl.lit("filtered", DECISION)).otherwise("decision"))


def _give_up(prepared: pl.DataFrame, is_given_up: pl.Expr) -> pl.DataFrame:
    reason = pl.lit("its file was deleted while it waited")
    return prepared.with_columns(
        decision=pl.when(is_given_up).then(pl.lit("invalid", DECISION)).otherwise("decision"),
        detail=pl.when(is_given_up).then(reason).otherwise("detail" if "detail" in prepared else None),
    )


def _continue_numbering(records: pl.DataFrame, numbers: NextNumbers) -> pl.DataFrame:
    """With numbers that follow those of earlier runs. A group that was left over keeps its `group_key`."""
    group_key = pl.col("group_key").cast(pl.Int64) + numbers.group_key
    if records[EARLIER_GROUP_KEY].count():
        group_key = pl.coalesce(pl.col(EARLIER_GROUP_KEY).max().over("group_key"), group_key)
    return records.with_columns(
        group_key=pl.when(pl.col("group_key").is_not_null()).then(group_key),
        group_index=pl.col("group_index").cast(pl.Int64) + numbers.group_index,
        batch_id=pl.col("batch_id").cast(pl.Int64) + numbers.batch_id,
    )


def _numbers_after(records: pl.DataFrame, before: NextNumbers) -> NextNumbers:
    def after(name: str) -> int:
        highest = records[name].max()
        return max(getattr(before, name), highest + 1 if isinstance(highest, int) else 0)

    return NextNumbers(group_key=after("group_key"), group_index=after("group_index"), batch_id=after("batch_id"))


def decide_call(as_read: pl.DataFrame, given_up: Collection[str], history: History, settings: Settings) -> Decided:
    """Decide the waiting and new records of one call. Those from the sources in `given_up` are `invalid`."""
    is_given_up = pl.col("source").is_in(list(given_up))
    prepared = _prepare(as_read, pl.col(IS_FINAL) | is_given_up, settings)
    if prepared[IS_FINAL].any():
        prepared = _keep_final_records_out(prepared, settings)
    if given_up:
        prepared = _give_up(prepared, is_given_up & ~pl.col(IS_FINAL))
    if settings.input.on_conflict != "keep_all":
        prepared = mark_later_copies(prepared, ~prepared[IS_FINAL], history.runs)
    # The failure limit has seen the groups that were left over, and would otherwise count their failures twice.
    outcome = decide(hold_short_groups(prepared, settings), settings, pl.col(EARLIER_GROUP_KEY).is_null())
    numbers = history.last.next_numbers if history.last else NextNumbers()
    records = _continue_numbering(outcome.records, numbers)
    return Decided(
        replace(outcome, records=records.filter(~pl.col(IS_FINAL)) if records[IS_FINAL].any() else records),
        left_waiting(as_read, records),
        _numbers_after(records, numbers),
    )
