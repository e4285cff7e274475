"""Multi-agent runs: what each limit and routing error says about the graph of agents."""

from collections import Counter
from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.findings.evidence import Finding, share
from pipeline.vocabulary import code_of

_FEWEST, _LEAST_SHARE = 3, 0.01
_MEANINGS = {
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


def routing_limits(database: Database) -> Iterator[Finding]:
    counts = Counter[str]()
    for each in database.rows(
        "select termination_reason, count(*) as records from decisions where eval_outcome is not null group by 1"
    ):
        counts[code_of(each["termination_reason"]).lower()] += each["records"]
    # Out of the rollouts that an orchestrator ran: other environments in the same run can't end this way.
    total = counts["completed"] + sum(counts[reason] for reason in _MEANINGS)
    for reason, (title, next_step) in _MEANINGS.items():
        if counts[reason] >= max(_FEWEST, _LEAST_SHARE * total):
            yield Finding(
                reason, title, f"{share(counts[reason], total)} orchestrated rollouts ended in {reason}.", next_step
            )
