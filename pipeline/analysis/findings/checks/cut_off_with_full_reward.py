"""Cut-off rollouts that the grader passed."""

from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.findings.finding import Finding, Severity, share
from pipeline.analysis.predicates import IS_COUNTED
from pipeline.wording import command

_IS_CUT_OFF = f"{IS_COUNTED} and ending = 'truncation'"


def find(database: Database) -> Iterator[Finding]:
    """Whether any truncation was graded 1 or more."""
    counts = database.row(
        f"select count(*) as cut_off, count(*) filter (reward >= 1) as passed from decisions where {_IS_CUT_OFF}"
    )
    if counts["passed"]:
        yield Finding(
            code="cut_off_with_full_reward",
            title="Cut-off rollouts with full reward",
            evidence=f"{share(counts['passed'], counts['cut_off'])} cut-off rollouts were graded 1 or more.",
            next_step="Either the grader passes unfinished work, or the agent goes on after it has succeeded.",
            severity=Severity.BROKEN,
            where=f"{_IS_CUT_OFF} and reward >= 1",
            command=command("view", database.run.path),
        )
