"""Where the failure limit tripped, and the errors behind it. Manifests hold these, so Polars is not imported."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class FailureCause:
    """Failed records that share an ending, a termination reason and a kind of error."""

    ending: str
    termination_reason: str | None
    # What to show: the message if all the records have the same one, else `kind`. None if they have none.
    error: str | None
    count: int
    # The message with its ids, numbers, paths and addresses masked, and the first record's own. Format 1 has neither.
    kind: str | None = None
    example: str | None = None

    def describe(self) -> str:
        """One line, as in `76 x ERROR: sandbox * is gone`."""
        words = f"{self.count:,} x {self.termination_reason or self.ending}"
        if self.ending == "done":
            words += " with no grade"
        return f"{words}: {self.error}" if self.error else words


@dataclass(frozen=True, kw_only=True)
class Trip:
    """The record at which a run, or one environment within it, first exceeded the failure limit."""

    source: str
    row: int
    trajectory_id: str
    # None for records with no run_id, and for the short runs together.
    run_id: str | None
    rule: Literal["max_failures", "max_rate"]
    # So many of `among` counted records had failed: the run's first for `max_failures`, its last for `max_rate`.
    failures: int
    among: int
    # Set if only this environment tripped, and not its whole run.
    environment: str | None = None
    # Whether this is a trip of the runs that are too short to be judged alone, taken as one run.
    short_runs: bool = False
    # The commonest causes of those `failures`. Format 1 didn't store them.
    causes: tuple[FailureCause, ...] = ()

    @property
    def subject(self) -> str:
        """What tripped, as in `environment web of run a`."""
        run = "the run" if self.run_id is None else f"run {self.run_id}"
        if self.short_runs:
            run = "the short runs, judged together,"
        if self.environment is None:
            return run
        if self.run_id is None and not self.short_runs:
            return f"environment {self.environment}"
        return f"environment {self.environment} of {run}"

    def describe(self) -> str:
        """One sentence: what tripped which setting, at which record, and with how many failures."""
        place = f"{self.source}:{self.row}"
        record = place if self.trajectory_id == place else f"{self.trajectory_id} ({place})"
        span = "the last" if self.rule == "max_rate" else "the first"
        return (
            f"{self.subject[0].upper()}{self.subject[1:]} tripped failure_limit.{self.rule} at {record}, "
            f"where {self.failures:,} of {span} {self.among:,} counted records had failed."
        )

    def covers(self, run_id: str | None, environment: str | None, *, run_is_short: bool) -> bool:
        """Whether a record of this run and environment belongs to what tripped."""
        in_run = run_is_short if self.short_runs else run_id == self.run_id
        return in_run and self.environment in (None, environment)


def trip_of(trips: Iterable[Trip], run_id: str | None, environment: str | None, *, run_is_short: bool) -> Trip | None:
    """The first trip that covers a record of this run and environment, or None if both are sound."""
    return next((trip for trip in trips if trip.covers(run_id, environment, run_is_short=run_is_short)), None)


def causes_of(trips: Iterable[Trip], most: int = 3) -> tuple[FailureCause, ...]:
    """The `most` commonest causes over several trips, with those of one kind added up."""
    merged: dict[object, FailureCause] = {}
    for trip in trips:
        for cause in trip.causes:
            key = (cause.ending, cause.termination_reason, cause.kind)
            earlier = merged.setdefault(key, replace(cause, count=0))
            error = earlier.error if earlier.error == cause.error else cause.kind
            merged[key] = replace(earlier, count=earlier.count + cause.count, error=error)
    return tuple(sorted(merged.values(), key=lambda cause: -cause.count)[:most])
