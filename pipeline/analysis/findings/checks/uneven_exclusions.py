"""Exclusions that fall on some environments or tasks, which training then sees too little of."""

from collections.abc import Iterator
from dataclasses import dataclass

from pipeline.analysis.database import Database
from pipeline.analysis.findings.chance import stands_out
from pipeline.analysis.findings.finding import Finding, Severity, share
from pipeline.analysis.predicates import IS_ATTEMPT, IS_LEFT_OUT
from pipeline.analysis.sql_text import one_of
from pipeline.wording import command

_MOST_NAMED = 5
_MOST_TESTED = 1000


@dataclass(frozen=True)
class _Part:
    """One environment or task, and the whole run's totals."""

    name: str
    records: int
    left_out: int
    all_records: int
    all_left_out: int
    parts: int


def _uneven(database: Database, plural_noun: str, name: str, column: str) -> Iterator[Finding]:
    """`name` is SQL for a part's name, and `column` is what to score by."""
    candidates = database.rows_as(
        _Part,
        f"""from (
            select *, sum(records) over () as all_records, sum(left_out) over () as all_left_out,
                count(*) over () as parts
            from (
                select {name} as name, sum(attempts) as records, sum(lost) as left_out
                from attempts_by_task group by environment, {column}))
        where name is not null and left_out / records > 1.1 * all_left_out / all_records
        order by left_out / records * sqrt(left_out) desc, name limit {_MOST_TESTED}""",
    )
    parts = [
        part
        for part in candidates
        if stands_out(part.left_out, part.records, part.all_left_out, part.all_records, looks=part.parts)
    ]
    if not parts:
        return
    named = "; ".join(f"{part.name}: {share(part.left_out, part.records)}" for part in parts[:_MOST_NAMED])
    more = f"; and {len(parts) - _MOST_NAMED:,} more" if len(parts) > _MOST_NAMED else ""
    yield Finding(
        code=f"uneven_{plural_noun}",
        title=f"Exclusions fall on some {plural_noun}",
        evidence=f"Left out in all: {share(parts[0].all_left_out, parts[0].all_records)}. In {named}{more}.",
        next_step=f"These {plural_noun} are under-represented in training. Check their limits, sandboxes and graders.",
        severity=Severity.SKEWED,
        where=f"{IS_ATTEMPT} and {IS_LEFT_OUT} and {one_of(name, (part.name for part in parts))}",
        command=command("eval", database.run.path, "--by", column),
    )


def find(database: Database) -> Iterator[Finding]:
    """The environments, and the tasks, that lose a far larger share than the rest."""
    # Both questions are answered from one pass over the decisions.
    database.rows(
        f"""create or replace table attempts_by_task as
        select environment, task_id, count(*) as attempts, count(*) filter ({IS_LEFT_OUT}) as lost
        from decisions where {IS_ATTEMPT} group by environment, task_id"""
    )
    yield from _uneven(database, "environments", "environment", "environment")
    yield from _uneven(database, "tasks", "if(environment is null, task_id, environment || '/' || task_id)", "task_id")
