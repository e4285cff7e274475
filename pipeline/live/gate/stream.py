"""A gate's records on their way: taken, read, placed in groups, judged, and put in batches."""

import time
from bisect import bisect_right
from itertools import chain, groupby
from math import inf
from typing import Literal

import polars as pl

from pipeline.config.policy import Policy
from pipeline.errors import FailureLimitExceeded, Refused
from pipeline.live.gate.copies import Submitted
from pipeline.live.gate.failure_tracker import FailureTracker
from pipeline.live.gate.forecast import Distance, Forecast
from pipeline.live.gate.group_tracker import GroupTracker, Placement
from pipeline.live.gate.held_records import HeldRecords
from pipeline.live.gate.intake import Intake, Screened, with_changes
from pipeline.live.gate.memberships import key_fields, memberships
from pipeline.live.gate.payloads import Payloads
from pipeline.live.gate.saved_values import load_records, save_records
from pipeline.live.gate.spool import GateStatus, Spool
from pipeline.live.gate.state import GateState, SavedBatch, restored_options, saved_options
from pipeline.sources.request import request_for
from pipeline.stages.decisions_table import decisions_table
from pipeline.stages.rules import DECISIONS
from pipeline.stages.validation import join
from pipeline.trainers.batch import Batch
from pipeline.vocabulary import ADDED_COLUMNS, Record

# How far `advance` goes.
#   wait     Judge the closed groups only if a batch could be complete.
#   poll     Judge every closed group.
#   close    Close the open groups too, and hand over a short last batch.
#   end      As close, with the failure limit judged as at the end of the input, and the spool written.
#   discard  Close and judge every group, but admit none.
Mode = Literal["wait", "poll", "close", "end", "discard"]

_WHOLE_GROUP_LATE = (
    "A whole group of records arrived after its group had closed, and won't train. If a task is sampled more than "
    "once, give each sampling its own step or group_id."
)


def _group_size(policy: Policy) -> int:
    if policy.groups.size is None:
        raise Refused('A Gate needs groups.size to know when a group is complete, as in Policy(groups={"size": 8}).')
    return policy.groups.size


def _joined(calls: list[Submitted]) -> list[Submitted]:
    """Neighbouring lists as one, and likewise neighbouring tables of one schema."""
    joined: list[Submitted] = []
    for schema, alike in groupby(calls, key=lambda call: None if isinstance(call, list) else call.schema):
        parts = list(alike)
        tables = [part for part in parts if isinstance(part, pl.DataFrame)]
        joined.append(list(chain.from_iterable(parts)) if schema is None else pl.concat(tables, rechunk=True))
    return joined


class Stream:
    """All of a gate but its lock. Records are numbered from 1 in their order of arrival, which is their `row`."""

    def __init__(self, policy: Policy, state: GateState, *, keeps_decisions: bool) -> None:
        self._policy = policy
        self._options = restored_options(state.options)
        self._counts = state.counts
        request = request_for([policy])
        self._intake = Intake(policy, request)
        self._intake.refuse_unfit_expressions()
        self._forecast = Forecast(policy, request)
        self._groups = GroupTracker(_group_size(policy), self._options, state.groups, time.monotonic())
        self._failures = FailureTracker(policy.failure_limit, state.failures)
        self._held = HeldRecords(self._intake, state.held)
        self._payloads = Payloads(state.payloads)
        self.spool: Spool | None = None
        # The calls whose records are not read yet, each one's moment, and each one's first row.
        self._unread: list[Submitted] = []
        self._moments: list[float] = []
        self._first_rows: list[int] = []
        self._next_row = state.counts.records + 1
        # The tokens of the accepted groups in the queue. After a restore they are unknown until the next judging.
        self._waiting_tokens = inf if state.counts.accepted_in_queue else 0.0
        # What waits to be returned, raised, passed to `on_decision`, and warned of.
        self._batches = [
            Batch(saved.batch_id, load_records(saved.records), policy.input.columns) for saved in state.batches
        ]
        self._problems = state.problems
        self._decisions: list[pl.DataFrame] | None = [] if keeps_decisions else None
        self._warnings: list[str] = []
        self._stop_is_raised = self._failures.stopped

    def state(self, untrained: list[Batch]) -> GateState:
        """All that a new stream needs to go on from here, once every record is read and the spool is written."""
        return GateState(
            policy=self._policy.model_dump(mode="json"),
            options=saved_options(self._options),
            counts=self._counts,
            held=self._held.state(),
            payloads=self._payloads.state(),
            groups=self._groups.state(time.monotonic()),
            failures=self._failures.state(),
            batches=[SavedBatch(each.batch_id, save_records(each.contents)) for each in (*untrained, *self._batches)],
            problems=self._problems,
            spool=self.spool.state() if self.spool else None,
        )

    def set_step(self, step: int) -> None:
        """Set the step against which staleness is judged."""
        self._policy = with_changes(self._policy, "staleness", current_step=step)

    def take(self, records: Submitted, now: float) -> bool:
        """Keep records for `read`. Returns whether `read` and `advance` are due, as they are for no records."""
        if not len(records):
            return True
        self._unread.append(records)
        self._moments.append(now)
        self._first_rows.append(self._next_row)
        self._next_row += len(records)
        return self._forecast.is_due_after(records, now)

    def read(self) -> None:
        """Read the records taken so far: hold them, place them in groups and count their failures."""
        if not self._unread:
            return
        self._forecast.expire()
        calls = _joined(self._unread)
        typed = []
        rows = []
        first_row = self._first_rows[0]
        for records in calls:
            typed.append(self._intake.read(records, first_row))
            rows.append(range(first_row, first_row + len(records)))
            first_row += len(records)
        screened = self._intake.screen(join(typed))
        decided = screened.decided
        new = memberships(screened.placed, self._policy)

        # Nothing has changed up to here.
        for its_rows, records in zip(rows, calls, strict=True):
            self._payloads.add(its_rows, records)
        self._held.add(screened.typed)
        placement = self._groups.add(new, lambda row: self._moments[bisect_right(self._first_rows, row) - 1])
        for per_call in (self._unread, self._moments, self._first_rows):
            per_call.clear()
        self._counts.records = self._next_row - 1
        self._counts.late += len(placement.late)
        self._counts.repeated += len(placement.repeated)
        self._failures.add(decided.filter(~pl.col("row").is_in(placement.repeated)) if placement.repeated else decided)
        self._note_bad_input(screened, placement)
        if screened.typed.height < decided.height or placement.late or placement.late_copies:
            is_late = pl.col("row").is_in(placement.late + placement.late_copies)
            outside = decided.filter(is_late | pl.col("decision").eq_missing("invalid"))
            self._finalise_outside_groups(outside, placement.late_copies)

    def _note_bad_input(self, screened: Screened, placement: Placement) -> None:
        decided = screened.decided
        if screened.ungrouped:  # They have a refusal of their own, whatever their rate.
            self._problems.note_ungrouped(screened.ungrouped, self._groups.size)
            decided = decided.filter(~pl.col("row").is_in(screened.ungrouped))
        self._problems.count_unusable(decided, self._counts.records, self._policy.input)
        if placement.with_copies and self._policy.input.on_conflict == "refuse":
            conflict = self._held.conflict_among(placement.with_copies, self._policy)
            if conflict is not None:
                self._problems.note_refusal(str(conflict))
        if placement.whole_group_was_late:
            self._warnings.append(_WHOLE_GROUP_LATE)

    def advance(self, mode: Mode) -> None:
        """Close and judge groups as far as `mode` says, and write the spool if that is due."""
        self._forecast.expire()
        if mode == "end":
            self._failures.end()
        closes_all = mode not in ("wait", "poll") or self._failures.stopped
        if closes_all:
            self._groups.close_all()
        self._groups.close_overdue(time.monotonic(), self._counts.records)
        has_unjudged = len(self._groups.queue) > self._counts.accepted_in_queue
        is_worth_judging = has_unjudged and (mode == "poll" or self._distance().is_covered)
        if is_worth_judging or (closes_all and self._groups.queue):
            self._judge(wait=not closes_all, discard=mode == "discard")
        if self.spool and (mode == "end" or self._failures.stopped or self.spool.is_due()):
            self.write_spool()

    def _distance(self) -> Distance:
        """How much more must close before a batch could be complete, or the gate could starve."""
        batch = self._policy.batch
        unjudged = self._groups.queue[self._counts.accepted_in_queue :]
        to_starve = self._options.max_rejected_groups - self._problems.rejected_in_a_row - len(unjudged)
        groups = min(batch.size - len(self._groups.queue), to_starve)
        if batch.max_tokens is None:
            return Distance(groups)
        lengths = self._held.lengths()
        queued = self._waiting_tokens + sum(lengths[row] for rows in unjudged for row in rows)
        return Distance(groups, batch.max_tokens - queued, lengths)

    def _judge(self, *, wait: bool, discard: bool) -> None:
        policy = self._policy
        if discard:  # No batch can fill, so every accepted group is left over.
            policy = with_changes(policy, "batch", size=len(self._groups.queue) + 1, max_tokens=None, drop_last=True)
        judgement = self._held.judge(self._groups.queue, policy, self._failures, wait=wait)
        newly_judged = judgement.accepted[self._counts.accepted_in_queue :]
        self._problems.count_rejections(newly_judged, judgement.decided, self._options.max_rejected_groups)
        self._groups.queue = judgement.waiting
        self._counts.accepted_in_queue = len(judgement.waiting)
        self._waiting_tokens = judgement.waiting_tokens
        if judgement.invalid is not None:
            self._problems.count_unusable(judgement.invalid, self._counts.records, self._policy.input)
            self._finalise_outside_groups(judgement.invalid, [])
        decided = judgement.decided
        if decided.is_empty():
            return
        if discard:
            earlier = pl.col("detail") if "detail" in decided else None
            is_left_over = pl.col("decision") == "remainder"
            decided = decided.with_columns(
                detail=pl.when(is_left_over).then(pl.lit("The trainer discarded it.")).otherwise(earlier)
            )
        self._make_batches(decided)
        self._release(decided)
        if self.spool or self._decisions is not None:
            self._pass_on(decisions_table(self._intake.with_own_fields(decided), self._policy))

    def _make_batches(self, decided: pl.DataFrame) -> None:
        admitted = decided.select("row", *ADDED_COLUMNS).drop_nulls("batch_id")
        start = 0
        for length, batch_id in admitted["batch_id"].rle().struct.unnest().iter_rows():
            added = admitted.slice(start, length)
            submitted = self._payloads.get(added.drop_in_place("row").to_list())
            self._batches.append(Batch.from_submitted(batch_id, submitted, added, self._policy.input.columns))
            start += length

    def _finalise_outside_groups(self, decided: pl.DataFrame, copies: list[int]) -> None:
        decisions = self._intake.outside_groups(decided, copies)
        self._release(decisions)
        self._pass_on(decisions)

    def _release(self, decided: pl.DataFrame) -> None:
        for decision, count in decided["decision"].value_counts().iter_rows():
            self._counts.decisions[decision] = self._counts.decisions.get(decision, 0) + count
        self._payloads.drop(decided["row"].to_list())
        self._held.release(decided["row"])

    def _pass_on(self, decisions: pl.DataFrame) -> None:
        if self.spool:
            self.spool.add(decisions)
        if self._decisions is not None:
            self._decisions.append(decisions)

    def hand_over(self) -> list[Batch]:
        """After `advance`: raise what has to be raised, or else return the complete batches.

        Batches that were complete before a trip come once that has been raised, so none is lost.
        """
        was_stopped = self._stop_is_raised
        self._stop_is_raised = self._failures.stopped
        if not self._failures.stopped:
            self._problems.raise_first()
            margin = self._failures.margin()
            self._forecast.restart(self._groups, self._distance(), margin, self._next_row, time.monotonic())
        elif not (was_stopped and self._batches):
            raise FailureLimitExceeded(_describe_stop(self._failures))
        batches = self._batches
        self._batches = []
        return batches

    def take_decisions(self) -> pl.DataFrame | None:
        """The decisions that have become final since the last call, in arrival order."""
        if not self._decisions:
            return None
        decisions = join(self._decisions).sort("row")
        self._decisions = []
        return decisions

    def take_warnings(self) -> list[str]:
        """The warnings since the last call."""
        messages = self._warnings
        self._warnings = []
        return messages

    def start_spool(self, spool: Spool) -> None:
        """Write a new spool at once, so that it can be opened before any decision is made."""
        self.spool = spool
        spool.add(self._intake.outside_groups(self._intake.screen(self._held.table.clear()).decided, []))
        self.write_spool()

    def write_spool(self) -> None:
        """Write the spool, if there is one."""
        if self.spool:
            held = self._held.table
            first_undecided = held["row"][0] if held.height else inf
            group_fields = self._held.group_fields(self._policy)
            status = GateStatus(first_undecided, self._failures.trips, self._failures.stopped, group_fields)
            self.spool.write(status)

    def wanted(self) -> list[Record]:
        """Each open group that keeps places for retries: its group fields, and how many are `missing`."""
        wanted = []
        for group in self._groups.open.values():
            missing = self._groups.places_for_retries(group)
            if missing:
                fields = zip(key_fields(self._policy), group.key, strict=True)
                wanted.append({name: value for name, value in fields if value is not None} | {"missing": missing})
        return wanted

    def metrics(self) -> dict[str, float]:
        """The counts since the start, and of what now waits."""
        counts = self._counts
        failures = self._failures
        return {
            "records": counts.records,
            **{decision: counts.decisions.get(decision, 0) for decision in DECISIONS},
            "late": counts.late,
            "repeated": counts.repeated,
            "held": self._held.table.height,
            "groups": self._held.groups_admitted,
            "batches": self._held.batches,
            "open_groups": len(self._groups.open),
            "queued_groups": len(self._groups.queue),
            "timed_out_groups": self._groups.timed_out,
            "counted": failures.counted,
            "failures": failures.failures,
            "failure_rate": failures.failures / max(failures.counted, 1),
            "tripped_runs": len(failures.trips),
        }


def _describe_stop(failures: FailureTracker) -> str:
    trip = failures.trips[0]
    causes = "; ".join(cause.describe() for cause in trip.causes)
    return f"The failure limit is exceeded. {trip.describe()}" + (f" Causes: {causes}" if causes else "")
