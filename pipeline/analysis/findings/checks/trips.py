"""Each trip of the failure limit, with the errors behind it."""

from collections.abc import Iterator, Sequence

import polars as pl

from pipeline.analysis.database import Database
from pipeline.analysis.findings.finding import Finding, Severity, describe_causes
from pipeline.analysis.predicates import IS_COUNTED
from pipeline.analysis.sql_text import equals
from pipeline.config.policy_sections import FailureLimit
from pipeline.stages.error_kinds import failure_causes
from pipeline.stages.failure_limit import shortest_run
from pipeline.stages.trips import FailureCause, Trip
from pipeline.wording import plural

_MOST_SHOWN = 5


def _scope_of(trip: Trip, limit: FailureLimit) -> str:
    """A predicate for the records of the run or environment that tripped."""
    in_run = equals("run_id", trip.run_id)
    if trip.short_runs:
        run = "coalesce(run_id, '')"  # Empty text is never an id, and unlike null it equals itself.
        is_short = f"count(*) < {shortest_run(limit)}"
        in_run = f"{run} in (select {run} from decisions where {IS_COUNTED} group by run_id having {is_short})"
    in_environment = "" if trip.environment is None else f" and {equals('environment', trip.environment)}"
    return in_run + in_environment


def _causes(database: Database, trip: Trip) -> Sequence[FailureCause]:
    """Format 1 stored no causes with a trip, so there they are those of its run's last failures up to it."""
    if trip.causes:
        return trip.causes
    is_trip = (pl.col("source") == trip.source) & (pl.col("row") == trip.row)
    up_to_trip = is_trip.cum_sum(reverse=True) > 0
    failures = database.frame().filter(up_to_trip, "counts_as_failure", pl.col("run_id").eq_missing(trip.run_id))
    return failure_causes(failures.tail(trip.failures))


def _next_step(trip: Trip, limit: FailureLimit, *, has_sound_parts: bool) -> str:
    text = "Mend what caused these errors, then sample those tasks again."
    if limit.on_trip == "stop" and has_sound_parts:
        text += " To train on the other runs and environments meanwhile, set failure_limit.on_trip=drop_run."
    return f"{text} If so many failures are normal here, raise failure_limit.{trip.rule}."


def _has_sound_parts(database: Database, trips: Sequence[Trip]) -> bool:
    """Whether some withheld record belongs to nothing that tripped."""
    limit = database.run.manifest.settings.failure_limit
    tripped = " or ".join(_scope_of(trip, limit) for trip in trips)
    return database.count(f"decision = 'withheld' and ({tripped}) is not true") > 0


def find(database: Database) -> Iterator[Finding]:
    """One finding for each of the first few trips."""
    manifest = database.run.manifest
    if not manifest.trips:
        return
    limit = manifest.settings.failure_limit
    shown = manifest.trips[:_MOST_SHOWN]
    others = len(manifest.trips) - len(shown)
    has_sound_parts = not others and _has_sound_parts(database, shown)
    for trip in shown:
        evidence = f"{trip.describe()} The errors: {describe_causes(_causes(database, trip))}."
        if others and trip is shown[-1]:
            evidence += f" The manifest lists {plural(others, 'more trip')}."
        dropped = f"The failure limit dropped {trip.subject.rstrip(',')}"
        yield Finding(
            code="failure_limit",
            title="The failure limit stopped the run" if limit.on_trip == "stop" else dropped,
            evidence=evidence,
            next_step=_next_step(trip, limit, has_sound_parts=has_sound_parts),
            severity=Severity.STOPPED,
            where=f"counts_as_failure and {_scope_of(trip, limit)}",
        )
