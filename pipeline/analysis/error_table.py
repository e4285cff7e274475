"""A run's crashes and missing grades, grouped by kind."""

from dataclasses import dataclass

import polars as pl

from pipeline.analysis.database import Database
from pipeline.analysis.predicates import IS_BROKEN
from pipeline.analysis.sql_text import equals
from pipeline.runs.folder import damage_in
from pipeline.stages.error_kinds import error_kind_sql, failure_causes
from pipeline.stages.trips import FailureCause


@dataclass(frozen=True)
class ErrorRow:
    """One kind of error, and a predicate on `decisions` that selects its records."""

    cause: FailureCause
    where: str


def _has_cause(cause: FailureCause) -> str:
    """A predicate on `decisions` for the records with this ending, reason and kind of error."""
    values = {"ending": cause.ending, "termination_reason": cause.termination_reason, error_kind_sql(): cause.kind}
    return " and ".join(equals(expression, value) for expression, value in values.items())


def error_rows(database: Database, most: int = 5) -> list[ErrorRow]:
    """The commonest kinds of error, also among records that train at 0."""
    with damage_in([database.run], pl.exceptions.PolarsError):
        causes = failure_causes(database.frame().filter(pl.sql_expr(IS_BROKEN)), most)
    return [ErrorRow(cause, f"{IS_BROKEN} and {_has_cause(cause)}") for cause in causes]
