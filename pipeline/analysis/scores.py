"""A run as an evaluation: mean rewards with an interval, pass@k and pass^k."""

from itertools import groupby
from math import comb, sqrt
from typing import Any

from pipeline.analysis.database import Database
from pipeline.analysis.sql_text import name
from pipeline.errors import Refused, did_you_mean

# A record that names no task is a task of its own, unless it names a group.
TASK = """run_id, environment, task_id, if(task_id is null, group_id, null),
    if(task_id is null and group_id is null, group_key, null), if(task_id is null and group_id is null, row, null)"""
_KS = (*range(1, 17), *(2**power for power in range(5, 11)))
_Z = 1.959963984540054


def t_quantile(degrees: int) -> float:
    """Student's t at 97.5%: exact values where the series in 1/degrees is poor."""
    if degrees <= 7:
        return (12.7062, 4.3027, 3.1824, 2.7764, 2.5706, 2.4469, 2.3646)[degrees - 1]
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return _Z + sum(term / degrees**power for power, term in enumerate(terms, 1))


def _score(kinds: list[dict[str, Any]]) -> dict[str, Any]:
    """From tasks tallied by their numbers of attempts and passes."""

    def total(key: str) -> Any:
        return sum(kind[key] for kind in kinds)

    tasks, scored, graded = total("tasks"), total("scored"), total("graded")
    records = sum(kind["tasks"] * kind["attempts"] for kind in kinds)
    mean = total("reward") / records if records else None
    interval = None
    if mean is not None and tasks > 1:
        # Each task's summed reward against what its attempts would have at the overall mean.
        gaps = (kind["reward"] / kind["tasks"] - kind["attempts"] * mean for kind in kinds)
        squares = total("spread") + sum(kind["tasks"] * gap * gap for kind, gap in zip(kinds, gaps, strict=True))
        margin = t_quantile(tasks - 1) * sqrt(squares * tasks / (tasks - 1)) / records
        interval = [mean - margin, mean + margin]
    at_k, hat_k, tasks_at_k = {}, {}, {}
    for k in _KS:
        enough = [(kind["tasks"], kind["attempts"], kind["passes"]) for kind in kinds if kind["attempts"] >= k]
        if not enough or 2 * (count := sum(weight for weight, _, _ in enough)) < tasks:
            break
        at_k[str(k)] = sum(weight * (1 - comb(n - passes, k) / comb(n, k)) for weight, n, passes in enough) / count
        hat_k[str(k)] = sum(weight * (comb(passes, k) / comb(n, k)) for weight, n, passes in enough) / count
        tasks_at_k[str(k)] = count
    return {
        "records": records,
        "scored": scored,
        "failed": records - scored,
        "tasks": tasks,
        "mean": mean,
        "interval": interval,
        "mean_without_failures": total("reward") / scored if scored else None,
        "recorded_mean": total("recorded") / graded if graded else None,
        "pass_at_k": at_k,
        "pass_hat_k": hat_k,
        "tasks_at_k": tasks_at_k,
    }


def _kinds(database: Database, by: str, min_reward: float) -> list[dict[str, Any]]:
    return database.rows(
        f"""select slice, attempts, passes, count(*) as tasks, sum(scored) as scored, sum(graded) as graded,
            sum(reward) as reward, var_pop(reward) * count(*) as spread, sum(recorded) as recorded
        from (
            select {by} as slice, count(*) as attempts, count(*) filter (eval_reward >= $least) as passes,
                count(eval_reward) as scored, coalesce(sum(eval_reward), 0) as reward,
                count(decisions.reward) as graded, coalesce(sum(decisions.reward), 0) as recorded
            from decisions where eval_outcome is not null group by 1, run, {TASK})
        group by all order by all""",
        least=min_reward,
    )


def evaluate(database: Database, by: str | None = None, min_reward: float = 1.0) -> dict[str, Any]:
    columns = database.connection.sql("from decisions").columns
    if by is not None and by not in columns:
        raise Refused(f"--by {by}: there is no such column.{did_you_mean(by, columns)} input.keep=[{by}] adds a field.")
    result = _score(_kinds(database, "null", min_reward)) | {"min_reward": min_reward}
    if by is not None:
        slices = groupby(_kinds(database, f"decisions.{name(by)}", min_reward), key=lambda kind: kind["slice"])
        result["by"] = {"column": by, "values": [{"value": value, **_score(list(kinds))} for value, kinds in slices]}
    return result
