"""The failure limit: which runs and environments trip, where, and what is withheld then.

`first_excess` is the rule, for the counted records of one `Scope`. `find_trips` applies it to a whole input, and a
gate applies it as records arrive.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pipeline.config.policy_sections import FailureLimit
from pipeline.stages.columns import POSITION, field, record_id
from pipeline.stages.decisions import decided_as, first_that_applies, got_past
from pipeline.stages.eligibility import MASKED
from pipeline.stages.error_kinds import failure_causes_by
from pipeline.stages.trips import FailureCause, Trip

COUNTED = got_past("discarded")
IS_FAILURE = decided_as("error", "ungraded")
IN_SHORT_RUN = "@in_short_run"
_SHORTEST_JUDGED_RUN = 20
# Keeps 0.07 * 100, which is 7.000000000000001, from asking for an eighth failure.
_ROUNDING = 1 - 1e-12


@dataclass(frozen=True)
class Scope:
    """Records that are judged together: those of a run or of all short runs, or of one environment within that."""

    run_id: str | None = None
    environment: str | None = None
    short_runs: bool = False

    @classmethod
    def of(cls, trip: Trip) -> "Scope":
        """What tripped."""
        return cls(trip.run_id, trip.environment, trip.short_runs)

    @property
    def is_one_run(self) -> bool:
        """Whether this is one whole run. `max_failures` holds for nothing else."""
        return self.environment is None and not self.short_runs

    @property
    def whole(self) -> "Scope":
        """The same run or runs, with all their environments."""
        return Scope(self.run_id, None, self.short_runs)


@dataclass(frozen=True)
class Excess:
    """At a scope's counted record number `at` (from 1), `failures` of the last `among` had failed."""

    rule: Literal["max_failures", "max_rate"]
    at: int
    failures: int
    among: int

    def includes(self, number: int) -> bool:
        """Whether the scope's counted record with this number is one of the `among`."""
        return self.at - self.among < number <= self.at

    def as_trip(self, scope: Scope, source: str, row: int, trajectory_id: str, causes: Iterable[FailureCause]) -> Trip:
        """The trip, given the record number `at` and the causes of the failures."""
        return Trip(
            source=source,
            row=row,
            trajectory_id=trajectory_id,
            run_id=scope.run_id,
            environment=scope.environment,
            short_runs=scope.short_runs,
            rule=self.rule,
            failures=self.failures,
            among=self.among,
            causes=tuple(causes),
        )


def shortest_run(limit: FailureLimit) -> int:
    """The fewest counted records on which a rate is judged. Runs with fewer are judged together."""
    return min(limit.window or _SHORTEST_JUDGED_RUN, _SHORTEST_JUDGED_RUN)


def failures_that_trip(among: int, limit: FailureLimit) -> int:
    """How many of so many records must fail to reach `max_rate`."""
    return ceil(among * limit.max_rate * _ROUNDING)


def _first_over_rate(failed_at: NDArray[np.int64], counted: int, limit: FailureLimit, ended: bool) -> Excess | None:
    if limit.window is None or counted < (shortest_run(limit) if ended else limit.window):
        return None
    among = min(counted, limit.window)
    needed = failures_that_trip(among, limit)
    if len(failed_at) < needed:
        return None
    # Each failure that, with the `needed - 1` before it, fits into one window.
    lasts = failed_at[needed - 1 :]
    crowded = lasts[lasts - failed_at[: len(lasts)] < among]
    if not len(crowded):
        return None
    at = max(int(crowded[0]), among)
    failures = np.count_nonzero((failed_at > at - among) & (failed_at <= at))
    return Excess("max_rate", at, int(failures), among)


def first_excess(
    scope: Scope, failed_at: NDArray[np.int64], counted: int, limit: FailureLimit, *, ended: bool
) -> Excess | None:
    """Where a scope first exceeds the limit, or None.

    `failed_at` has the numbers of its failures among its `counted` records, from 1 and in order. `ended` says that no
    more records will come, so a scope that is short of a window is judged on what it has.
    """
    over_rate = _first_over_rate(failed_at, counted, limit, ended)
    if not scope.is_one_run or limit.max_failures is None or len(failed_at) <= limit.max_failures:
        return over_rate
    at = int(failed_at[limit.max_failures])
    if over_rate and over_rate.at < at:
        return over_rate
    return Excess("max_failures", at, limit.max_failures + 1, at)


def without_implied_trips(trips: Iterable[Trip]) -> list[Trip]:
    """Leave out an environment's trip if its whole run has tripped before it in this list."""
    kept: dict[Scope, Trip] = {}
    for trip in trips:
        scope = Scope.of(trip)
        if scope.whole not in kept:
            kept[scope] = trip
    return list(kept.values())


@dataclass(frozen=True)
class _Found:
    """An excess in a table, with the positions of the record at which it trips and of the failures that count."""

    scope: Scope
    excess: Excess
    position: int
    failures: NDArray[np.uint32]


def _excesses(
    counted: pl.DataFrame, by: list[str], limit: FailureLimit, fewest: int, *, short_runs: bool = False
) -> Iterator[_Found]:
    """Judge each scope that the columns `by` tell apart, if it has at least `fewest` failures."""
    if "environment" in by:
        counted = counted.drop_nulls("environment")
    if by:
        scopes = counted.group_by(by).agg("position", "failed").filter(pl.col("failed").list.sum() >= fewest)
        names = scopes.select(by).to_dicts()
        lengths = scopes["position"].list.len().to_list()
        positions = scopes["position"].explode().to_numpy()
        failed = scopes["failed"].explode().to_numpy()
    else:
        names = [{}]
        lengths = [counted.height]
        positions = counted["position"].to_numpy()
        failed = counted["failed"].to_numpy()
    start = 0
    for name, length in zip(names, lengths, strict=True):
        scope = Scope(**name, short_runs=short_runs)
        failed_at = np.flatnonzero(failed[start : start + length]) + 1
        excess = first_excess(scope, failed_at, length, limit, ended=True)
        if excess:
            among = slice(start + excess.at - excess.among, start + excess.at)
            yield _Found(scope, excess, int(positions[among][-1]), positions[among][failed[among]])
        start += length


def _all_excesses(counted: pl.DataFrame, limit: FailureLimit) -> Iterator[_Found]:
    fewest = failures_that_trip(shortest_run(limit), limit) if limit.window else counted.height + 1
    fewest_in_a_run = fewest if limit.max_failures is None else min(fewest, limit.max_failures + 1)
    if counted["failed"].sum() < fewest_in_a_run:
        return
    run = ["run_id"] if "run_id" in counted else []
    yield from _excesses(counted, run, limit, fewest_in_a_run)
    if limit.window is None:
        return
    if "environment" in counted:
        yield from _excesses(counted, [*run, "environment"], limit, fewest)
    if run:
        short = counted.filter(pl.len().over(run) < shortest_run(limit))
        yield from _excesses(short, [], limit, fewest, short_runs=True)
        if "environment" in counted:
            yield from _excesses(short, ["environment"], limit, fewest, short_runs=True)


def find_trips(frame: pl.DataFrame, limit: FailureLimit) -> list[Trip]:
    """The first record at which each scope trips, in arrival order, for a whole input's judged records."""
    names = [name for name in ("run_id", "environment") if name in frame]
    counted = frame.select(*names, position=POSITION, failed=IS_FAILURE, counted=COUNTED).filter("counted")
    # The sort is stable, so at one record a run comes before its environment.
    found = sorted(_all_excesses(counted, limit), key=lambda each: each.position)
    if not found:
        return []
    failures = frame.select(name for name in ("ending", "termination_reason", "error") if name in frame)
    numbers = np.repeat(np.arange(len(found)), [len(each.failures) for each in found])
    failures = failures[np.concatenate([each.failures for each in found])].with_columns(trip=numbers)
    causes = failure_causes_by(failures, "trip")
    records = frame[[each.position for each in found]]
    places = records.select("source", "row", trajectory_id=record_id(records)).to_dicts()
    return without_implied_trips(
        each.excess.as_trip(each.scope, **places[number], causes=causes[number]) for number, each in enumerate(found)
    )


def _covered(frame: pl.DataFrame, trips: Sequence[Trip], in_short_run: pl.Expr) -> pl.Expr:
    """True for the records that belong to something that tripped."""
    run_id = field(frame, "run_id").cast(pl.String)
    environment = field(frame, "environment").cast(pl.String)
    run_ids: dict[str | None, list[str | None]] = {}
    tripped = [pl.lit(False)]
    for trip in trips:
        if not trip.short_runs:
            run_ids.setdefault(trip.environment, []).append(trip.run_id)
        elif trip.environment is None:
            tripped.append(in_short_run)
        else:
            tripped.append(in_short_run & environment.eq_missing(trip.environment))
    for name, runs in run_ids.items():
        in_runs = run_id.is_in(pl.Series(runs, dtype=pl.String).implode(), nulls_equal=True)
        tripped.append(in_runs if name is None else in_runs & environment.eq_missing(name))
    return pl.any_horizontal(tripped)


def withhold(frame: pl.DataFrame, trips: Sequence[Trip], limit: FailureLimit) -> pl.DataFrame:
    """Decide `withheld`: every eligible record after a trip, or under `drop_run` those of what tripped.

    A frame that holds only part of its runs, as a gate's does, says which are short in the column `IN_SHORT_RUN`.
    """
    if not trips:
        return frame
    tripped = pl.lit(True)
    if limit.on_trip == "drop_run":
        in_short_run = COUNTED.sum().over("run_id") < shortest_run(limit)
        tripped = _covered(frame, trips, pl.col(IN_SHORT_RUN) if IN_SHORT_RUN in frame else in_short_run)
    unmasked = [pl.col(MASKED) & ~tripped] if MASKED in frame else []
    return frame.with_columns(first_that_applies({"withheld": tripped}), *unmasked)
