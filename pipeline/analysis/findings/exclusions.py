"""What the checks on left-out rollouts share."""

from pipeline.analysis.findings.finding import IS_COUNTED

# Every real attempt: counted, or given up as stale or cancelled. A golden patch is no attempt by the model.
IS_ATTEMPT = (
    f"({IS_COUNTED} or (decision = 'discarded' and coalesce(termination_reason, '') not ilike '%golden_patch%'))"
)
# Group rules are meant to fall on some tasks, a trip falls on everything, and `exclude_tasks` names its tasks.
IS_LEFT_OUT = (
    "(decision in ('discarded', 'truncation', 'timeout', 'error', 'ungraded', 'off_policy', 'untrainable')"
    " or (decision = 'filtered' and detail is distinct from 'exclude_tasks'))"
)
