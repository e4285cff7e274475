"""The SQL views: what each holds, and the queries behind those that are worked out from `decisions`."""

from dataclasses import dataclass

from pipeline.analysis.comparison import flat_settings
from pipeline.analysis.predicates import IS_COUNTED
from pipeline.analysis.sql_text import identifier, literal
from pipeline.runs.folder import RunFolder


@dataclass(frozen=True)
class View:
    """A view that users can query."""

    holds: str
    example: str
    # Its query over `decisions`. None for `decisions` itself and for `runs`, which come from files.
    select: str | None = None
    # Whether it also has the payload's fields, which are read only for a query that needs them.
    has_payload: bool = False


_SHARED_FIELDS = ", ".join(
    f"if(min({field}) = max({field}), min({field}), null) as {field}"
    for field in ("run_id", "environment", "step", "task_id", "group_id", "model")
)
_GROUPS = f"""
select run, group_key, {_SHARED_FIELDS},
    count(*) as records, count(training_reward) as eligible, count(batch_id) as admitted,
    any_value(decision) filter (training_reward is not null) as decision,
    avg(training_reward) as mean_reward, min(training_reward) as min_reward, max(training_reward) as max_reward,
    any_value(group_index) as group_index, any_value(batch_id) as batch_id
from decisions where group_key is not null group by run, group_key
"""
_BATCHES = """
select run, batch_id, max(group_index) - min(group_index) + 1 as groups, count(*) as records,
    sum(output_tokens)::bigint as output_tokens, sum(input_tokens)::bigint as input_tokens,
    avg(training_reward) as mean_reward, avg(shaped_reward) as mean_shaped_reward
from decisions where batch_id is not null group by run, batch_id order by run, batch_id
"""
_TASKS = f"""
select run, environment, task_id, count(*) as attempts,
    count(*) filter (eval_reward >= 1) / count(*) as pass_rate,
    count(*) filter (eval_outcome = 'failed') / count(*) as failure_rate,
    avg(eval_reward) as mean_reward, max(step) as last_step
from decisions where {IS_COUNTED} and task_id is not null
group by run, environment, task_id order by run, environment, task_id
"""

VIEWS = {
    "decisions": View("every record", "select decision, count(*) from decisions group by 1 order by 2 desc"),
    "records": View(
        "every record, with its payload's fields too",
        "select * from records where decision = 'error' limit 3",
        "from decisions",
        has_payload=True,
    ),
    "admitted": View(
        "the admitted records, with their payload's fields too",
        "select avg(training_reward) from admitted",
        "from decisions where decision = 'admitted'",
        has_payload=True,
    ),
    "groups": View("every group", "select task_id, mean_reward from groups order by 2 limit 5", _GROUPS),
    "tasks": View("every task, over its counted attempts", "select task_id from tasks where pass_rate = 0", _TASKS),
    "batches": View("every batch", "select batch_id, records, output_tokens from batches", _BATCHES),
    "runs": View("every run, with its settings", 'select run, status, admitted, "batch.size" from runs'),
}


def run_row(label: str, run: RunFolder) -> str:
    """The query for one run's row of the view `runs`."""
    manifest = run.manifest
    columns = {
        "run": label,
        "path": run.path,
        "admitted": manifest.admitted,
        "status": manifest.status,
        "records": manifest.records,
        "failures": manifest.failures,
        "groups": manifest.groups,
        "batches": manifest.batches,
        "created": manifest.created,
        **flat_settings(manifest),
    }
    return "select " + ", ".join(f"{literal(value)} as {identifier(name)}" for name, value in columns.items())
