"""The decision `filtered`."""

import polars as pl

from pipeline.config.expressions import Expression
from pipeline.config.policy import Policy
from pipeline.stages.columns import field, require
from pipeline.stages.expressions import evaluate
from pipeline.stages.rules.base import Case, FilterRule, Rejection
from pipeline.wording import setting


def _is_excluded(records: pl.DataFrame, path: str) -> pl.Expr:
    from pipeline.sources.excluded_tasks import excluded_tasks  # Brings in every reader, which `explain` does without.

    require(records, "task_id", "exclude_tasks")
    tasks = excluded_tasks(path)
    task_id = pl.col("task_id").cast(pl.String)
    in_every_environment = tasks.filter(pl.col("environment").is_null())["task_id"]
    in_one_environment = tasks.drop_nulls("environment").to_struct()
    task = pl.struct(task_id=task_id, environment=field(records, "environment").cast(pl.String))
    return (task_id.is_in(in_every_environment.implode()) | task.is_in(in_one_environment.implode())).fill_null(False)


class Filtered(FilterRule):
    """The record breaks one of the user's own rules. `detail` names the first."""

    decision = "filtered"
    order = 210
    meaning = "didn't pass a filter"
    setting = "rules, where, exclude_tasks"

    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """One of `rules`, or `where`, is false or null, or its task is in `exclude_tasks`."""
        predicates = [(name, Expression(f"rules.{name}", sql, "predicate")) for name, sql in policy.rules.items()]
        if policy.where is not None:
            predicates.append(("where", Expression("where", policy.where, "predicate")))
        breaks = [(name, pl.lit(~evaluate(records, each).fill_null(False))) for name, each in predicates]
        if policy.exclude_tasks is not None:
            breaks.append(("exclude_tasks", _is_excluded(records, policy.exclude_tasks)))
        if not breaks:
            return None
        first_broken = pl.coalesce(pl.when(broken).then(pl.lit(name)) for name, broken in breaks)
        return Rejection(pl.any_horizontal(broken for _, broken in breaks), detail=first_broken)

    def remedy(self, case: Case) -> str:
        """Switch off the rule that it broke."""
        name = case.record["detail"] or "where"  # Format 1 had only `where`, and stored no name.
        if name in case.policy.rules:
            return f"{setting(f'rules.{name}', None)} (now: {case.policy.rules[name]})."
        return f"{setting(name, None)} (now: {getattr(case.policy, name)})."
