"""Errors that are really cut-offs: a reply that the budget ended crashed the harness."""

from collections.abc import Iterator

from pipeline.analysis.database import Database
from pipeline.analysis.findings.chance import beyond_chance
from pipeline.analysis.findings.finding import Finding, Severity, share
from pipeline.analysis.predicates import IS_COUNTED
from pipeline.analysis.sql_text import literal
from pipeline.wording import setting

_FEWEST = 3
_IS_ERROR = f"{IS_COUNTED} and ending = 'error'"


def find(database: Database) -> Iterator[Finding]:
    """Whether several errors stopped exactly at `token_budget`, or without one, at the greatest length."""
    lengths = database.row(
        f"""select if(min(output_tokens) < max(output_tokens), max(output_tokens), null) as greatest,
            count(*) filter (ending = 'error') as errors, count(token_budget) > 0 as has_budgets
        from decisions where {IS_COUNTED}"""
    )
    budget = literal(lengths["greatest"])
    if lengths["has_budgets"]:
        budget = f"coalesce(token_budget, {budget})"
    where = f"{_IS_ERROR} and output_tokens = {budget}"
    count = database.count(where)
    if count < _FEWEST or not beyond_chance(count, lengths["errors"], 0.01):
        return
    reasons = database.rows(f"select distinct termination_reason from decisions where {where} order by all")
    known = ", ".join(literal(row["termination_reason"]) for row in reasons)
    cut_off = f"termination_reason in ({known}) and output_tokens = {budget}"
    earlier = database.run.manifest.settings.input.ending_when.get("truncation")
    remedy = setting("input.ending_when.truncation", f"({earlier}) or ({cut_off})" if earlier else cut_off)
    yield Finding(
        code="errors_at_the_budget",
        title="Errors that are really cut-offs",
        evidence=f"{share(count, lengths['errors'])} errors stopped exactly at the token budget.",
        next_step=(
            "A cut-off reply probably crashed the harness. Have it record TRUNCATION when finish_reason is length. "
            f"For this input, set {remedy}."
        ),
        severity=Severity.BROKEN,
        where=where,
    )
