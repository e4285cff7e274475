"""The stages in order. The batch job, sweeps, series, `admit()` and `Gate` all decide through these functions."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from pipeline.config.functions import is_function
from pipeline.config.policy import Policy
from pipeline.config.policy_sections import Reading
from pipeline.errors import Refused
from pipeline.stages import advantages, batches, endings, failure_limit, groups, penalties, rewards
from pipeline.stages.columns import UNDECIDED, WORD, batch_order, derive, field, require
from pipeline.stages.decisions_table import decisions_table
from pipeline.stages.duplicates import mark_duplicates
from pipeline.stages.eligibility import screen
from pipeline.stages.tally import of_its_group
from pipeline.stages.trips import Trip
from pipeline.stages.validation import in_arrival_order, validate
from pipeline.vocabulary import ORDER, SCALAR_FIELDS, Status, kept_name


@dataclass(frozen=True)
class Outcome:
    """Every record with its decision, a row for each group in the order of `group_key`, and the limit's trips."""

    records: pl.DataFrame
    groups: pl.DataFrame
    trips: list[Trip]

    @property
    def status(self) -> Status:
        """`ready` if anything is admitted, even where some run tripped."""
        if (self.groups["decision"] == "admitted").any():
            return "ready"
        return "failure_limit_exceeded" if self.trips else "empty"


def require_basics(records: pl.DataFrame, reading: Reading) -> None:
    """Refuse records among which a mapped field, the termination reason or the reward never occurs."""
    for name, path in reading.columns.items():
        if path and name in SCALAR_FIELDS and name not in records:
            raise Refused(f"input.columns.{name}={path}: no record has the field {path}. Check its name.")
    if "termination_reason" not in records and reading.default_reason is None and not reading.ending_when:
        raise Refused(
            "No record has a termination_reason. If it has another name, set "
            "input.columns.termination_reason=THAT_NAME. "
            "If every rollout ended normally, set input.default_reason=ENV_DONE."
        )
    if "reward" not in records:
        raise Refused(
            "No record has a reward. If it has another name, set input.columns.reward=THAT_NAME. "
            "If the grades are in other files, set input.grades=THEIR_PATH."
        )


def apply_reading(typed: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """Add each record's `ending`, and decide `invalid`, `pending` and `unknown_reason`."""
    if typed.schema.get("termination_reason") != WORD or "reward" not in typed:
        reasons = field(typed, "termination_reason").cast(WORD)
        typed = typed.with_columns(termination_reason=reasons, reward=field(typed, "reward"))
    return endings.apply_reading_rules(endings.add_endings(typed, reading))


def prepare(raw: Iterable[pl.DataFrame], reading: Reading) -> pl.DataFrame:
    """A whole input's raw tables as one, in arrival order, with every decision that no policy can change."""
    records = validate(raw)
    readable = records["detail"].null_count() if "detail" in records else records.height
    if readable:
        require_basics(records, reading)
        if reading.order_by is not None:
            if ORDER not in records:
                raise Refused(f"input.order_by={reading.order_by}: no record has that field. Check its name.")
            records = in_arrival_order(records)
    records = mark_duplicates(apply_reading(records, reading), reading)
    endings.refuse_if_mostly_unusable(records, reading)
    return records


def judge_records(records: pl.DataFrame, policy: Policy, *, filters: bool = True) -> pl.DataFrame:
    """Decide what each record alone can settle. Those left undecided are eligible, with a `training_reward`."""
    for name in policy.input.keep:
        require(records, kept_name(name), "input.keep")
    return rewards.add_training_reward(screen(records, policy, filters=filters))


def _apply_to_records(records: pl.DataFrame, judged_groups: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """Give each undecided record its group's decision and place, and its advantage within that group."""
    decision = of_its_group(judged_groups["decision"])
    advantage = pl.lit(None, pl.Float64)
    if not is_function(policy.advantage.estimator):
        advantage = advantages.built_in_advantage(records, policy)
    return derive(
        records,
        decision=pl.coalesce("decision", decision),
        advantage=pl.when(UNDECIDED & (decision == "admitted")).then(advantage),
        group_index=pl.when(UNDECIDED).then(of_its_group(judged_groups["group_index"])),
        batch_id=pl.when(UNDECIDED).then(of_its_group(judged_groups["batch_id"])),
    )


def _advantages_over_batches(records: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    """The steps that see a whole batch: the user's own estimator, then whitening."""
    has_own_estimator = is_function(policy.advantage.estimator)
    if not (has_own_estimator or policy.advantage.whiten) or not records["batch_id"].count():
        return records
    order = batch_order(records)
    admitted = records.select(name for name in ("batch_id", "advantage", "output_tokens") if name in records)[order]
    if has_own_estimator:
        own = advantages.users_advantages(decisions_table(records[order], policy), policy)
        admitted = admitted.with_columns(advantage=own)
    values = advantages.whitened(admitted, policy.advantage) if policy.advantage.whiten else admitted["advantage"]
    return records.with_columns(records["advantage"].clone().scatter(order, values))


def decide_groups(records: pl.DataFrame, trips: list[Trip], policy: Policy) -> Outcome:
    """The remaining decisions, for judged records that have a `group_key`."""
    records = failure_limit.withhold(records, trips, policy.failure_limit)
    records = penalties.add_shaped_reward(records, policy.penalty)
    judged_groups = groups.judge_groups(groups.summarise_groups(records, policy), policy)
    judged_groups = batches.add_lengths(records, judged_groups, policy.batch)
    judged_groups = batches.assign_batches(judged_groups, policy.batch)
    records = _apply_to_records(records, judged_groups, policy)
    return Outcome(_advantages_over_batches(records, policy), judged_groups, trips)


def decide(prepared: pl.DataFrame, policy: Policy, seen_by_limit: pl.Expr | None = None) -> Outcome:
    """Every remaining decision, for the whole input that `prepare` gave.

    `seen_by_limit` chooses the records in which the failure limit looks for trips. By default it sees all.
    """
    if prepared.is_empty():  # With no records, no setting lacks its field.
        policy = Policy()
    records = prepared.hstack([groups.number_groups(prepared, policy)])
    records = judge_records(records, policy)
    seen = records if seen_by_limit is None else records.filter(seen_by_limit)
    return decide_groups(records, failure_limit.find_trips(seen, policy.failure_limit), policy)
