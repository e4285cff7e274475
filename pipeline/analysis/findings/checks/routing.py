"""Multi-agent runs: what each limit and routing error says about the graph of agents."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.findings.finding import Finding, Severity, share
from pipeline.analysis.predicates import IS_COUNTED
from pipeline.analysis.sql_text import one_of
from pipeline.vocabulary import code_of

_FEWEST = 3
_LEAST_SHARE = 0.01
# By termination reason: a title, and the next step.
_ADVICE = {
    "max_steps_exceeded": (
        "The step limit",
        "The routing graph is too complex for its step budget. Shorten its paths, or raise the limit.",
    ),
    "transfer_limit_exceeded": (
        "The transfer limit",
        "Look for agents that hand work back and forth, and for transfers used in place of delegation.",
    ),
    "delegation_limit_exceeded": (
        "The delegation limit",
        "Look for an agent that splits its work too finely, or asks again for what it was already given.",
    ),
    "max_agent_hops_exceeded": (
        "The hop limit",
        "Chains of agents run too deep. Let the first agent reach the one that does the work directly.",
    ),
    "agent_cycle_detected": (
        "The cycle limit",
        "Work returns to an agent that has had it. Give each kind of request one owner, or remove the route back.",
    ),
    "route_forbidden": (
        "Forbidden routes",
        "The allow-list disagrees with the agents' instructions. Allow the route, or stop telling agents to take it.",
    ),
    "ambiguous_handoff": (
        "Ambiguous hand-offs",
        "Agents overlap. Merge them, or sharpen their descriptions until one fits each request.",
    ),
}


def find(database: Database) -> Iterator[Finding]:
    """One finding for each limit or routing error that ends more than a few rollouts."""
    counts = Counter[str]()
    spellings = defaultdict(list)
    for row in database.rows(
        f"""select termination_reason, count(*) as records from decisions
        where {IS_COUNTED} and termination_reason is not null group by all order by all"""
    ):
        reason = code_of(row["termination_reason"]).lower()
        counts[reason] += row["records"]
        spellings[reason].append(row["termination_reason"])
    # Out of the rollouts that an orchestrator ran: other environments in the same run can't end this way.
    total = counts["completed"] + sum(counts[reason] for reason in _ADVICE)
    for reason, (title, next_step) in _ADVICE.items():
        if counts[reason] >= max(_FEWEST, _LEAST_SHARE * total):
            yield Finding(
                code=reason,
                title=title,
                evidence=f"{share(counts[reason], total)} orchestrated rollouts ended in {reason}.",
                next_step=next_step,
                severity=Severity.WASTEFUL,
                where=f"{IS_COUNTED} and {one_of('termination_reason', spellings[reason])}",
            )
