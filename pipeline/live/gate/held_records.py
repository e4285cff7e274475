"""The deciding fields of the records that a gate holds, and the batch job's stages applied to closed groups."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from math import inf

import numpy as np
import polars as pl
from msgspec import Struct

from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.live.gate.failure_tracker import FailureTracker
from pipeline.live.gate.faults import negative_costs, sort_out_faults, without_rows
from pipeline.live.gate.intake import Intake, with_changes
from pipeline.live.gate.saved_values import decode_table, encode_table
from pipeline.stages import decide, groups
from pipeline.stages.columns import field
from pipeline.stages.duplicates import mark_duplicates
from pipeline.stages.failure_limit import IN_SHORT_RUN
from pipeline.stages.validation import join
from pipeline.vocabulary import COMPONENT

# A record's group, by its place in the queue.
_QUEUED = "@queued"


class HeldState(Struct):
    """`HeldRecords`, as they are saved."""

    table: bytes | None = None
    # The next `group_key`, `group_index` and `batch_id`.
    groups_judged: int = 0
    groups_admitted: int = 0
    batches: int = 0


@dataclass(frozen=True)
class Judgement:
    """What became of some closed groups."""

    # The records whose decisions are final, in the stages' working columns and in the order of their groups.
    decided: pl.DataFrame
    # The screened records that an expression could not judge, if there were any.
    invalid: pl.DataFrame | None
    # The rows of each group that waits for its batch to fill.
    waiting: list[list[int]]
    # Their tokens, if `batch.max_tokens` is set.
    waiting_tokens: float
    # For each group, whether no rule has rejected it.
    accepted: list[bool]


class HeldRecords:
    """The typed fields of undecided records, in arrival order, with a column for every field that any has had."""

    def __init__(self, intake: Intake, state: HeldState) -> None:
        self._intake = intake
        empty = pl.DataFrame(schema={"row": pl.Int64, "source": pl.String})
        self.table = empty if state.table is None else decode_table(state.table)
        self.groups_judged = state.groups_judged
        self.groups_admitted = state.groups_admitted
        self.batches = state.batches

    def state(self) -> HeldState:
        """All that is held, and how far the numbering has got."""
        return HeldState(encode_table(self.table), self.groups_judged, self.groups_admitted, self.batches)

    def add(self, typed: pl.DataFrame) -> None:
        """Hold new records."""
        self.table = join([self.table, typed])

    def release(self, rows: pl.Series) -> None:
        """Stop holding these rows."""
        if len(rows):
            self.table = self.table.filter(~pl.col("row").is_in(rows.implode())).rechunk()

    def _take(self, rows: list[int]) -> pl.DataFrame:
        return self.table[self.table["row"].search_sorted(pl.Series(rows, dtype=pl.Int64))]

    def lengths(self) -> dict[int, float]:
        """Each row's tokens, as `batch.max_tokens` counts them. Infinity where that depends on the group."""
        tokens = field(self.table, "output_tokens") + field(self.table, "input_tokens").fill_null(0)
        lengths = self.table.select("row", tokens=tokens.cast(pl.Float64).fill_null(inf))
        return dict(zip(lengths["row"].to_list(), lengths["tokens"].to_list(), strict=True))

    def group_fields(self, policy: Policy) -> list[str]:
        """The names of the fields that tell the groups so far apart."""
        return list(policy.groups.by or groups.group_fields(self.table, policy))

    def conflict_among(self, rows: Iterable[int], policy: Policy) -> Refused | None:
        """The job's refusal, if two of these records are copies that disagree."""
        predicates = [expression for expression in policy.expressions if expression.key.startswith("input.")]
        records = sort_out_faults(self._take(sorted(rows)), predicates).sound
        try:
            mark_duplicates(decide.apply_reading(records, policy.input), policy.input)
        except Refused as conflict:
            return conflict
        return None

    def judge(self, queue: list[list[int]], policy: Policy, failures: FailureTracker, *, wait: bool) -> Judgement:
        """Decide closed groups. With `wait`, those of a short last batch stay undecided. Raising changes nothing."""
        if wait:  # `remainder` then marks the groups that wait.
            policy = with_changes(policy, "batch", drop_last=True)
        if policy.input.on_conflict == "refuse":  # Conflicts were refused on arrival, and the latest copy stands.
            policy = with_changes(policy, "input", on_conflict="latest")
        places = np.repeat(np.arange(len(queue), dtype=np.uint32), list(map(len, queue)))
        records = self._take(list(chain.from_iterable(queue))).with_columns(pl.Series(_QUEUED, places))
        records = self._intake.with_fields(records, [COMPONENT + name for name in _formula_components(policy)])
        if any(trip.short_runs for trip in failures.trips):
            records = _with_short_runs_marked(records, failures.is_short)

        invalid = None
        present = list(range(len(queue)))
        try:
            outcome = _decide(records, policy, failures)
        except Refused:
            records, invalid = self._make_judgeable(records, policy, failures)
            present = records[_QUEUED].unique(maintain_order=True).to_list()
            outcome = _decide(records.with_columns(pl.col(_QUEUED).rle_id().cast(pl.UInt32)), policy, failures)

        decisions = dict(zip(present, outcome.groups["decision"].to_list(), strict=True))
        waits = [wait and decision == "remainder" for decision in decisions.values()]
        gone = set() if invalid is None else set(invalid["row"])
        waiting = [queue[place] for place, does_wait in zip(present, waits, strict=True) if does_wait]
        return Judgement(
            decided=self._numbered(outcome, is_final=~pl.Series(waits, dtype=pl.Boolean)),
            invalid=invalid,
            waiting=[[row for row in rows if row not in gone] for rows in waiting],
            waiting_tokens=float(outcome.groups["tokens"].filter(waits).sum()) if policy.batch.max_tokens else 0,
            accepted=[decisions.get(place) in ("admitted", "remainder") for place in range(len(queue))],
        )

    def _make_judgeable(
        self, records: pl.DataFrame, policy: Policy, failures: FailureTracker
    ) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """After a refusal: the records without those that caused it, and these as invalid ones."""
        sorted_out = sort_out_faults(records, policy.expressions)
        sound = sorted_out.sound
        # Rollouts that crashed may lack any field, and so say nothing about the settings.
        if failures.stopped or not (decide.apply_reading(sound, policy.input)["ending"] == "done").any():
            sound = self._intake.with_all_fields(sound)
        faults = sorted_out.faults
        if policy.penalty.terms:
            faults |= negative_costs(_judge_records(sound, policy), policy)
        return without_rows(sound, faults), self._intake.as_invalid(records, faults) if faults else None

    def _numbered(self, outcome: decide.Outcome, is_final: pl.Series) -> pl.DataFrame:
        """The records of the groups that are final, with numbers that go on from the earlier ones'."""
        group_keys = is_final.cum_sum().cast(pl.Int64) + (self.groups_judged - 1)
        records = outcome.records
        if not is_final.all():
            records = records.filter(is_final.gather(records[_QUEUED]))
        decided = records.with_columns(
            group_key=group_keys.gather(records["group_key"]),
            group_index=pl.col("group_index").cast(pl.Int64) + self.groups_admitted,
            batch_id=pl.col("batch_id").cast(pl.Int64) + self.batches,
        )
        self.groups_judged += int(is_final.sum())
        self.groups_admitted += outcome.groups["group_index"].count()
        self.batches += len(set(outcome.groups["batch_id"].to_list()) - {None})
        return decided


def _formula_components(policy: Policy) -> list[str]:
    """The components that only expressions name. One environment's grader may be the only one to give them."""
    return [name for name in policy.component_names if name not in (policy.reward.weights or ())]


def _with_short_runs_marked(records: pl.DataFrame, is_short: Callable[[str | None], bool]) -> pl.DataFrame:
    run_ids = records.with_columns(run_id=field(records, "run_id"))["run_id"]
    return records.with_columns(pl.Series(IN_SHORT_RUN, list(map(is_short, run_ids))))


def _judge_records(records: pl.DataFrame, policy: Policy) -> pl.DataFrame:
    decide.require_basics(records, policy.input)
    if policy.groups.by is not None:
        groups.group_fields(records, policy)  # Refuses a field that no record has had.
    records = mark_duplicates(decide.apply_reading(records, policy.input), policy.input, _QUEUED)
    records = records.with_columns(group_key=pl.when(pl.col("decision").ne_missing("duplicate")).then(_QUEUED))
    return decide.judge_records(records, policy)


def _decide(records: pl.DataFrame, policy: Policy, failures: FailureTracker) -> decide.Outcome:
    return decide.decide_groups(_judge_records(records, policy), failures.trips, policy)
