"""Rollouts that had solved their task when time ran out, and lose that grade."""

from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.findings.finding import Finding, Severity, share
from pipeline.analysis.predicates import IS_COUNTED
from pipeline.stages.lost_rollouts import advice_on_solved_timeouts

_IS_TIMEOUT = f"{IS_COUNTED} and ending = 'timeout'"


def find(database: Database) -> Iterator[Finding]:
    """Whether any timeout was graded 1 or more."""
    reasons = database.rows(
        f"""select termination_reason as reason, count(*) filter (reward >= 1) as solved,
            count(reward) = count(*) as all_graded
        from decisions where {_IS_TIMEOUT} group by reason having solved > 0 order by reason"""
    )
    if not reasons:
        return
    solved = sum(row["solved"] for row in reasons)
    policy = database.run.manifest.settings
    fate = "train at 0" if policy.train_on_timeout else "are dropped"
    yield Finding(
        code="solved_timeouts",
        title=f"Solved rollouts {fate} as timeouts",
        evidence=f"{share(solved, database.count('eval_reward >= 1'))} solved rollouts ended in a timeout.",
        next_step=advice_on_solved_timeouts(
            [row["reason"] for row in reasons], policy, all_graded=all(row["all_graded"] for row in reasons)
        ),
        severity=Severity.SKEWED,
        where=f"{_IS_TIMEOUT} and reward >= 1",
    )
