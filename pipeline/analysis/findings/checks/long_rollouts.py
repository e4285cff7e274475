"""Exclusions that fall on the longest rollouts, so that the trainer never sees what running long costs."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.analysis.database import Database
from pipeline.analysis.findings.chance import stands_out
from pipeline.analysis.findings.finding import Finding, Severity, share
from pipeline.analysis.predicates import IS_ATTEMPT, IS_LEFT_OUT
from pipeline.stages.rules import rule_for

_STALE_ADVICE = "Slow rollouts grow stale before they finish, so training favours short ones. "
# By the decision that most of the long ones got.
_ADVICE = {
    "truncation": "The trainer never sees what running long costs. Raise the budget, or let cut-offs train at 0 with "
    "train_on_truncation=true.",
    "timeout": "The trainer never sees what running long costs. Raise the time limit, or let timeouts train at 0 with "
    "train_on_timeout=true.",
    "discarded": _STALE_ADVICE + "Let the sampler keep them for more steps, or resume them under the new weights.",
    "off_policy": _STALE_ADVICE + "Raise staleness.max_lag.",
    "filtered": "A rule of yours leaves them out. If length should cost, a penalty teaches that and a filter doesn't.",
}
_ADVICE_ON_FAULTS = "Look for a limit on memory, time or context in the harness and the grader."


@dataclass(frozen=True)
class _LongestFifth:
    shortest: int
    records: int
    left_out: int
    all_records: int
    all_left_out: int


def find(database: Database) -> Iterator[Finding]:
    """Whether the longest fifth loses a far larger share than the rest."""
    fifths = database.rows_as(
        _LongestFifth,
        f"""select output_tokens as shortest,
            sum(attempts) over longer as records, sum(lost) over longer as left_out,
            sum(attempts) over () as all_records, sum(lost) over () as all_left_out
        from (
            select output_tokens, count(*) as attempts, count(*) filter ({IS_LEFT_OUT}) as lost
            from decisions where {IS_ATTEMPT} and output_tokens is not null group by output_tokens)
        window longer as (order by output_tokens desc)
        qualify 5 * records >= all_records order by shortest desc limit 1""",
    )
    if not fifths:
        return
    (long,) = fifths
    if not stands_out(long.left_out, long.records, long.all_left_out, long.all_records):
        return
    where = f"{IS_ATTEMPT} and {IS_LEFT_OUT} and output_tokens >= {long.shortest}"
    commonest = database.row(
        f"select decision from decisions where {where} group by decision order by count(*) desc, decision"
    )["decision"]
    others = share(long.all_left_out - long.left_out, long.all_records - long.records)
    yield Finding(
        code="long_rollouts_excluded",
        title="Exclusions fall on long rollouts",
        evidence=(
            f"Of the longest rollouts ({long.shortest:,} output tokens or more), {share(long.left_out, long.records)} "
            f"were left out, against {others} of the others. Most got {commonest}: {rule_for(commonest).meaning}."
        ),
        next_step=_ADVICE.get(commonest, _ADVICE_ON_FAULTS),
        severity=Severity.SKEWED,
        where=where,
    )
