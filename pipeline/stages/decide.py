"""The stages in order. The batch job, sweeps, `admit()` and `Gate` all decide through these functions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from pipeline.errors import Refused
from pipeline.policy import Policy, Reading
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
    frame = judge_records(prepared.with_columns(groups.number_groups(prepared, policy)), policy)
    return decide_groups(frame, failure_limit.find_trips(frame, policy.failure_limit), policy)


def coded_decisions(frame: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """The public `decisions` columns of decided records, with repeated words still held as codes."""
    columns = {name: pl.col(name) for name in DECISION_COLUMNS}
    for name in (*SCALAR_FIELDS, "detail"):
        if name not in frame:
            columns[name] = pl.lit(None, WORD if FIELD_TYPES.get(name, pl.String) == pl.String else FIELD_TYPES[name])
    columns |= {name: pl.col(name).cast(pl.Int64) for name in ("row", "group_key", "group_index", "batch_id")}
    columns |= evaluation_columns()
    columns |= {"trajectory_id": record_id(frame), "counts_as_failure": failure_limit.IS_FAILURE}
    columns |= {name: pl.col(name) for name in map(kept_name, policy.kept_fields) if name in frame}
    return frame.select(**columns)


def as_words(table: pl.DataFrame) -> pl.DataFrame:
    """Users get plain text: comparing codes with a word that they lack is false, with no error."""
    return table.with_columns(pl.col(name).cast(pl.String) for name, dtype in table.schema.items() if is_coded(dtype))


def decisions_table(frame: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    return as_words(coded_decisions(frame, policy))
