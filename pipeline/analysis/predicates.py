"""SQL predicates on `decisions` that findings, scores and pages share."""

# Counted by the failure limit and in evaluation.
IS_COUNTED = "eval_outcome is not null"
# Counted, or given up as stale or cancelled.
IS_ATTEMPT = f"({IS_COUNTED} or decision = 'discarded')"
IS_STALE = "decision in ('discarded', 'off_policy')"
# A failure, or a record that would be one but for train_on_error=true. DuckDB and Polars both read it.
IS_BROKEN = "(counts_as_failure or (eval_outcome = 'failed' and ending != 'timeout'))"
# Left out for a cause of its own. Group rules, trips and `exclude_tasks` are meant to fall on whole tasks or runs.
IS_LEFT_OUT = (
    "(decision in ('discarded', 'truncation', 'timeout', 'error', 'ungraded', 'off_policy', 'untrainable')"
    " or (decision = 'filtered' and detail is distinct from 'exclude_tasks'))"
)
