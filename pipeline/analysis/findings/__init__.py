"""What a run's data says is going wrong. Each check speaks only when its evidence is beyond chance."""

from pipeline.analysis.database import Database
from pipeline.analysis.findings import exclusions, outage, routing, signal
from pipeline.analysis.findings.evidence import Finding

CHECKS = (
    outage.outage,
    signal.starved_trainer,
    exclusions.errors_at_the_budget,
    exclusions.cut_off_with_full_reward,
    exclusions.long_rollouts_excluded,
    exclusions.uneven_exclusions,
    signal.settled_tasks,
    routing.routing_limits,
)


def findings(database: Database) -> list[Finding]:
    return [finding for check in CHECKS for finding in check(database)]
