"""The stages in order. The batch job, sweeps, `admit()` and `Gate` all decide through these functions."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import polars as pl

from pipeline.config.policy import Policy, Reading
from pipeline.errors import Refused
from pipeline.stages import advantages, batches, endings, failure_limit, groups, rewards
from pipeline.stages.columns import FIELD_TYPES, UNDECIDED, WORD, derive, field, is_coded, record_id, require
from pipeline.stages.duplicates import mark_duplicates
from pipeline.stages.eligibility import screen
from pipeline.stages.evaluation import evaluation_columns
from pipeline.stages.tally import of_its_group
from pipeline.stages.validation import in_arrival_order, validate
from pipeline.vocabulary import DECISION_COLUMNS, ORDER, SCALAR_FIELDS, Status, kept_name


@dataclass(frozen=True)
class Outcome:
    records: pl.DataFrame
    groups: pl.DataFrame
    trips: list[dict[str, Any]]

    @property
    def status(self) -> Status:
        if (self.groups["decision"] == "admitted").any():
            return "ready"
        return "failure_limit_exceeded" if self.trips else "empty"


def require_basics(frame: pl.DataFrame, reading: Reading) -> None:
    for name, path in reading.columns.items():
        if path and name in SCALAR_FIELDS and name not in frame:
            raise Refused(f"input.columns.{name}={path}: no record has the field {path}. Check its name.")
    if "termination_reason" not in frame and reading.default_reason is None:
        raise Refused(
            "No record has a termination_reason. If it has another name, set input.columns.termination_reason=<that "
            "name>. If every rollout ended normally, set input.default_reason=ENV_DONE."
        )
    require(frame, "reward", "Deciding")


def understand(typed: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """Add each record's `ending`, and decide `invalid`, `pending` and `unknown_reason`."""
    if typed.schema.get("termination_reason") != WORD or "reward" not in typed:
        reasons = field(typed, "termination_reason").cast(WORD)
        typed = typed.with_columns(termination_reason=reasons, reward=field(typed, "reward"))
    return endings.set_aside_unusable(endings.add_endings(typed, reading))


def prepare(raw: Iterable[pl.DataFrame], reading: Reading) -> pl.DataFrame:
    """A whole input's raw tables as one, in arrival order, with every decision that no policy can change."""
    frame = validate(raw)
    readable = frame["detail"].null_count() if "detail" in frame else frame.height
    if readable:
        require_basics(frame, reading)
        if reading.order_by is not None:
            if ORDER not in frame:
                raise Refused(f"input.order_by={reading.order_by}: no record has that field. Check its name.")
            frame = in_arrival_order(frame)
    frame = mark_duplicates(understand(frame, reading), reading)
    endings.refuse_if_mostly_unusable(frame, reading)
    return frame


def judge_records(frame: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Decide what each record alone can settle. Those left undecided are eligible, with a `training_reward`."""
    for name in policy.input.keep:
        require(frame, kept_name(name), "input.keep")
    return rewards.add_training_reward(screen(frame, policy), policy.reward)


def _settle(frame: pl.DataFrame, table: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Hand each group's decision, place and advantages down to its undecided records."""
    decision, group_index, batch_id = (of_its_group(table[name]) for name in ("decision", "group_index", "batch_id"))
    admitted = UNDECIDED & (decision == "admitted")
    return derive(
        frame,
        decision=pl.coalesce("decision", decision),
        advantage=pl.when(admitted & ~groups.is_ungrouped(frame, policy)).then(
            advantages.advantage(table, policy.advantage)
        ),
        group_index=pl.when(UNDECIDED).then(group_index),
        batch_id=pl.when(UNDECIDED).then(batch_id),
    )


def decide_groups(frame: pl.DataFrame, trips: list[dict[str, Any]], policy: Policy) -> Outcome:
    """The remaining decisions, for judged records that have a `group_key`."""
    frame, baseline = rewards.add_shaped_reward(failure_limit.withhold(frame, trips, policy.failure_limit), policy)
    table = groups.judge_groups(groups.summarise_groups(frame), policy)
    table = batches.assign_batches(batches.add_lengths(frame, table, policy.batch), policy.batch)
    table = advantages.add_baselines(frame, baseline, table, policy.advantage)
    return Outcome(_settle(frame, table, policy), table, trips)


def decide(prepared: pl.DataFrame, policy: Policy) -> Outcome:
    if prepared.is_empty():  # With no records, no setting lacks its field.
        policy = Policy()
    frame = judge_records(prepared.hstack([groups.number_groups(prepared, policy)]), policy)
    return decide_groups(frame, failure_limit.find_trips(frame, policy.failure_limit), policy)


@lru_cache(maxsize=64)
def _public_columns(schema: tuple[tuple[str, pl.DataType], ...], kept: tuple[str, ...], coded: bool) -> list[pl.Expr]:
    types, text = dict(schema), WORD if coded else pl.String()
    columns = {}
    for name in (*DECISION_COLUMNS, *(name for name in kept if name in types)):
        if name not in types:
            dtype = FIELD_TYPES.get(name, pl.String())
            columns[name] = pl.lit(None, text if dtype == pl.String else dtype)
        elif name in ("row", "group_key", "group_index", "batch_id"):
            columns[name] = pl.col(name).cast(pl.Int64)
        else:
            columns[name] = pl.col(name).cast(pl.String) if is_coded(types[name]) and not coded else pl.col(name)
    columns |= evaluation_columns() | {"counts_as_failure": failure_limit.IS_FAILURE, "included": rewards.INCLUDED}
    if not coded:
        columns["eval_outcome"] = columns["eval_outcome"].cast(pl.String)
    return [column.alias(name) for name, column in columns.items()]


def decisions_table(frame: pl.DataFrame, policy: Policy, *, coded: bool = False) -> pl.DataFrame:
    """The public `decisions` columns of decided records.

    `coded` leaves repeated words as codes. Users get text: comparing codes with a word they lack is silently false.
    """
    if "trajectory_id" not in frame or frame["trajectory_id"].has_nulls():
        frame = frame.with_columns(trajectory_id=record_id(frame))
    return frame.select(_public_columns(tuple(frame.schema.items()), tuple(map(kept_name, policy.kept_fields)), coded))
