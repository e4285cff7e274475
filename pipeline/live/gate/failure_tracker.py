"""The failure limit over a stream: what to keep of each run and environment, so that the job's rule can be applied."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from math import inf

import numpy as np
import polars as pl
from msgspec import Struct, structs, to_builtins

from pipeline.config.policy_sections import FailureLimit
from pipeline.stages.columns import field, record_id
from pipeline.stages.error_kinds import error_headline, failure_causes
from pipeline.stages.failure_limit import (
    COUNTED,
    IS_FAILURE,
    Excess,
    Scope,
    failures_that_trip,
    first_excess,
    shortest_run,
    without_implied_trips,
)
from pipeline.stages.trips import Trip

# With a new run_id at every step, the runs that ended long ago must not fill the memory and the state file.
_REMEMBERED_SCOPES = 10_000
_LONGEST_ERROR = 1000


class Failure(Struct, frozen=True):
    """A failed record, with its number among its scope's counted records, from 1."""

    number: int
    ending: str
    termination_reason: str | None = None
    error: str | None = None


class TripRecord(Struct, frozen=True):
    """The id and place of a record at which the limit trips, or may yet."""

    source: str
    row: int
    trajectory_id: str


class History(Struct, omit_defaults=True):
    """What the limit needs to know of one scope's counted records."""

    scope: Scope
    counted: int = 0
    # Those of the last window, or all of them where `max_failures` holds.
    failures: list[Failure] = []
    last: TripRecord | None = None
    # For a run: the environments of its records.
    environments: set[str | None] = set()
    # For the short runs together: the run of each record in the last window.
    recent_runs: list[str | None] = []

    def remove_runs(self, run_ids: set[str | None]) -> None:
        """Take the records of runs that are no longer short out of the short runs' history."""
        if run_ids.isdisjoint(self.recent_runs):
            return
        first = self.counted - len(self.recent_runs) + 1
        kept = [number for number, run_id in enumerate(self.recent_runs, first) if run_id not in run_ids]
        renumbered = {old: new for new, old in enumerate(kept, 1)}
        self.failures = [
            structs.replace(failure, number=renumbered[failure.number])
            for failure in self.failures
            if failure.number in renumbered
        ]
        self.recent_runs = [run_id for run_id in self.recent_runs if run_id not in run_ids]
        self.counted = len(kept)


class FailureState(Struct):
    """A `FailureTracker`, as it is saved."""

    counted: int = 0
    failures: int = 0
    histories: list[History] = []
    trips: list[Trip] = []


@dataclass(frozen=True)
class Margin:
    """Nothing can trip before either so many more failures, or so many more records of any kind, have come."""

    failures: float = inf
    records: float = inf


class _Arrivals:
    """The counted ones of some new records, as Python values, by their position among these."""

    def __init__(self, screened: pl.DataFrame) -> None:
        self._table = screened.select(
            "source",
            "row",
            "ending",
            "termination_reason",
            trajectory_id=record_id(screened),
            **{name: field(screened, name) for name in ("run_id", "environment", "error")},
            counted=COUNTED,
            failed=IS_FAILURE,
        ).filter("counted")
        self.run_ids: list[str | None] = self._table["run_id"].to_list()
        self.environments: list[str | None] = self._table["environment"].to_list()
        positions = self._table["failed"].arg_true()
        failed = self._table[positions]
        if failed["error"].count():
            failed = failed.with_columns(error_headline(pl.col("error")).str.head(_LONGEST_ERROR))
        causes = zip(*(failed[name].to_list() for name in ("ending", "termination_reason", "error")), strict=True)
        self.causes = dict(zip(positions.to_list(), causes, strict=True))

    def record_at(self, position: int) -> TripRecord:
        """The id and place of the record at this position."""
        record = self._table.row(position, named=True)
        return TripRecord(record["source"], record["row"], record["trajectory_id"])


class FailureTracker:
    """Counts failures as records arrive, and finds the trips.

    A run is short until it has enough counted records to be judged alone. Then it leaves the short runs' history.
    """

    def __init__(self, limit: FailureLimit, state: FailureState) -> None:
        self.limit = limit
        self.counted = state.counted
        self.failures = state.failures
        # The one that had a record last comes last.
        self._histories = OrderedDict((history.scope, history) for history in state.histories)
        self._trips = {Scope.of(trip): trip for trip in state.trips}
        self._margins = {history.scope: self._margin_of(history) for history in state.histories}
        self._grown_since_end = set(self._histories)
        self._summarise_trips()

    def state(self) -> FailureState:
        """All that a new tracker needs to go on from here."""
        return FailureState(self.counted, self.failures, list(self._histories.values()), list(self._trips.values()))

    def add(self, screened: pl.DataFrame) -> None:
        """Count new records, which have the decisions up to `ungraded`."""
        arrivals = _Arrivals(screened)
        self.counted += len(arrivals.run_ids)
        self.failures += len(arrivals.causes)
        for scope, positions in self._positions_by_scope(arrivals).items():
            self._extend(self._history(scope), arrivals, positions)
        while len(self._histories) > _REMEMBERED_SCOPES:
            scope, _ = self._histories.popitem(last=False)
            self._margins.pop(scope, None)
            self._grown_since_end.discard(scope)
        self._summarise_trips()

    def end(self) -> None:
        """Judge each scope that is short of a window on what it has, as at the end of the input."""
        for scope in self._grown_since_end:
            history = self._histories[scope]
            excess = self._first_excess(history, ended=True)
            if excess and history.last:
                self._trip(history, excess, history.last)
        self._grown_since_end.clear()
        self._summarise_trips()

    def is_short(self, run_id: str | None) -> bool:
        """Whether this run has, so far, too few counted records to be judged alone."""
        history = self._histories.get(Scope(run_id))
        return history is None or history.counted < shortest_run(self.limit)

    def margin(self) -> Margin:
        """How far the nearest scope, or a new one, is from tripping."""
        margins = [self._margin_of(History(Scope())), *self._margins.values()]
        return Margin(min(margin.failures for margin in margins), min(margin.records for margin in margins))

    def _history(self, scope: Scope) -> History:
        history = self._histories.setdefault(scope, History(scope))
        self._histories.move_to_end(scope)
        return history

    def _positions_by_scope(self, arrivals: _Arrivals) -> dict[Scope, list[int]]:
        by_run: dict[str | None, list[int]] = defaultdict(list)
        for position, run_id in enumerate(arrivals.run_ids):
            by_run[run_id].append(position)
        by_scope: dict[Scope, list[int]] = {}
        in_short_runs: list[int] = []
        no_longer_short = set()
        for run_id, positions in by_run.items():
            history = self._history(Scope(run_id))
            history.environments.update(map(arrivals.environments.__getitem__, positions))
            by_scope[history.scope] = positions
            if history.counted + len(positions) < shortest_run(self.limit):
                in_short_runs += positions
            elif history.counted and self.is_short(run_id):
                no_longer_short.add(run_id)
        self._leave_short_runs(no_longer_short)
        if in_short_runs:
            by_scope[Scope(short_runs=True)] = sorted(in_short_runs)
        for whole, positions in list(by_scope.items()):
            by_environment: dict[str | None, list[int]] = defaultdict(list)
            for position in positions:
                by_environment[arrivals.environments[position]].append(position)
            by_environment.pop(None, None)
            for environment, within in by_environment.items():
                by_scope[Scope(whole.run_id, environment, whole.short_runs)] = within
        return by_scope

    def _leave_short_runs(self, run_ids: set[str | None]) -> None:
        environments = {name for run_id in run_ids for name in (None, *self._histories[Scope(run_id)].environments)}
        for environment in environments:
            history = self._histories.get(Scope(None, environment, short_runs=True))
            if history:
                history.remove_runs(run_ids)
                self._margins[history.scope] = self._margin_of(history)

    def _extend(self, history: History, arrivals: _Arrivals, positions: list[int]) -> None:
        """Add the records at these positions to a history, judge it, and drop what no later judging needs."""
        before = history.counted
        window = self.limit.window or 0
        history.counted += len(positions)
        history.last = arrivals.record_at(positions[-1])
        history.failures += [
            Failure(number, *arrivals.causes[position])
            for number, position in enumerate(positions, before + 1)
            if position in arrivals.causes
        ]
        excess = self._first_excess(history, ended=False)
        if excess:
            self._trip(history, excess, arrivals.record_at(positions[max(excess.at - before - 1, 0)]))
        if history.scope in self._trips:
            history.failures = []
        elif self.limit.max_failures is None or not history.scope.is_one_run:
            history.failures = [failure for failure in history.failures if failure.number > history.counted - window]
        if history.scope.short_runs and window:
            history.recent_runs = [*history.recent_runs, *map(arrivals.run_ids.__getitem__, positions)][-window:]
        self._margins[history.scope] = self._margin_of(history)
        self._grown_since_end.add(history.scope)

    def _first_excess(self, history: History, *, ended: bool) -> Excess | None:
        if history.scope in self._trips or not history.failures:
            return None
        failed_at = np.array([failure.number for failure in history.failures])
        return first_excess(history.scope, failed_at, history.counted, self.limit, ended=ended)

    def _trip(self, history: History, excess: Excess, at: TripRecord) -> None:
        failures = [to_builtins(failure) for failure in history.failures if excess.includes(failure.number)]
        causes = failure_causes(pl.DataFrame(failures, infer_schema_length=None))
        self._trips[history.scope] = excess.as_trip(history.scope, at.source, at.row, at.trajectory_id, causes)
        self._margins[history.scope] = Margin()

    def _margin_of(self, history: History) -> Margin:
        limit = self.limit
        if history.scope in self._trips:
            return Margin()
        failures = inf
        records = inf
        if limit.max_failures is not None and history.scope.is_one_run:
            failures = limit.max_failures + 1 - len(history.failures)
        if limit.window is not None:
            recent = sum(failure.number > history.counted - limit.window for failure in history.failures)
            lacking = failures_that_trip(limit.window, limit) - recent
            if lacking > 0:
                failures = min(failures, lacking)
            else:  # It has the failures, and waits only for its window to fill.
                records = limit.window - history.counted
        return Margin(failures, records)

    def _summarise_trips(self) -> None:
        """Set `trips`, in the job's order, and `stopped`: whether nothing can be handed over any more."""
        in_order = sorted(self._trips.values(), key=lambda trip: (trip.row, trip.environment is not None))
        self.trips = without_implied_trips(in_order)
        runs = (history for history in reversed(self._histories.values()) if history.scope.is_one_run)
        self.stopped = bool(self.trips) and (self.limit.on_trip == "stop" or all(map(self._is_withheld, runs)))

    def _is_withheld(self, run: History) -> bool:
        """Whether trips cover all that this run has sent."""
        wholes = [run.scope, Scope(short_runs=True)] if self.is_short(run.scope.run_id) else [run.scope]

        def has_tripped(environment: str | None) -> bool:
            return any(Scope(whole.run_id, environment, whole.short_runs) in self._trips for whole in wholes)

        return has_tripped(None) or (bool(run.environments) and all(map(has_tripped, run.environments)))
