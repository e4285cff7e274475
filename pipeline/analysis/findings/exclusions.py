"""What the checks on left-out rollouts share."""

from pipeline.analysis.findings.finding import IS_COUNTED

# Counted, or given up as stale or cancelled.
IS_ATTEMPT = f"({IS_COUNTED} or decision = 'discarded')"
# Group rules are meant to fall on some tasks, a trip falls on everything, and `exclude_tasks` names its tasks.
IS_LEFT_OUT = (
    "(decision in ('discarded', 'truncation', 'timeout', 'error', 'ungraded', 'off_policy', 'untrainable')"
    " or (decision = 'filtered' and detail is distinct from 'exclude_tasks'))"
)
