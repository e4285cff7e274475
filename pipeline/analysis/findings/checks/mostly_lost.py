"""A run in which most rollouts went stale, ran out of time or crashed."""

from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.error_table import error_rows
from pipeline.analysis.findings.finding import Finding, Severity, describe_causes, share
from pipeline.analysis.predicates import IS_ATTEMPT, IS_BROKEN, IS_STALE
from pipeline.stages.lost_rollouts import advice_on_stale, advice_on_timeouts
from pipeline.stages.totals import is_most

_PREDICATES = {"stale": IS_STALE, "timed_out": "ending = 'timeout'", "broken": IS_BROKEN}


def find(database: Database) -> Iterator[Finding]:
    """Whether over half of the attempts were lost in one way. Crashes that trip the limit have the trip's finding."""
    manifest = database.run.manifest
    policy = manifest.settings
    tallies = ", ".join(f"count(*) filter ({predicate}) as {name}" for name, predicate in _PREDICATES.items())
    counts = database.row(f"select count(*) as attempts, {tallies} from decisions where {IS_ATTEMPT}")
    attempts = counts["attempts"]
    if is_most(counts["stale"], attempts):
        yield Finding(
            code="mostly_stale",
            title="Most rollouts are stale",
            evidence=f"{share(counts['stale'], attempts)} rollouts were stale, cancelled or off policy.",
            next_step=advice_on_stale(policy),
            severity=Severity.WASTEFUL,
            where=f"{IS_ATTEMPT} and {_PREDICATES['stale']}",
        )
    if is_most(counts["timed_out"], attempts):
        yield Finding(
            code="mostly_timed_out",
            title="Most rollouts timed out",
            evidence=f"{share(counts['timed_out'], attempts)} rollouts ended in a timeout.",
            next_step=advice_on_timeouts(policy),
            severity=Severity.BROKEN,
            where=f"{IS_ATTEMPT} and {_PREDICATES['timed_out']}",
        )
    if is_most(counts["broken"], attempts) and not manifest.trips:
        causes = describe_causes(row.cause for row in error_rows(database, most=3))
        as_zero = " As it is, they train as reward 0; train_on_error=false leaves them out."
        yield Finding(
            code="mostly_failed",
            title="Most rollouts crashed or went ungraded",
            evidence=f"{share(counts['broken'], attempts)} rollouts did: {causes}.",
            next_step=f"Mend what causes these errors.{as_zero if policy.train_on_error else ''}",
            severity=Severity.BROKEN,
            where=IS_BROKEN,
        )
