"""The decision `filtered`."""

import polars as pl

from pipeline.config.expressions import Expression
from pipeline.config.policy import Policy
from pipeline.stages.expressions import evaluate
from pipeline.stages.rules.base import Case, FilterRule, Rejection
from pipeline.wording import setting


class Filtered(FilterRule):
    """The record breaks one of the user's own rules. `detail` names the first."""

    decision = "filtered"
    order = 210
    meaning = "didn't pass a filter"
    setting = "rules, where, exclude_tasks"

    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """One of `rules`, or `where`, is false or null."""
        predicates = [(name, Expression(f"rules.{name}", sql, "predicate")) for name, sql in policy.rules.items()]
        if policy.where is not None:
            predicates.append(("where", Expression("where", policy.where, "predicate")))
        breaks = [(name, pl.lit(~evaluate(records, each).fill_null(False))) for name, each in predicates]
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
