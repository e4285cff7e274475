"""The decision `pending`."""

import polars as pl

from pipeline.stages.columns import by_word
from pipeline.stages.rules.base import Case, ReadingRule
from pipeline.vocabulary import NOT_READY, code_of


class Pending(ReadingRule):
    """The record's capture is still going on."""

    decision = "pending"
    order = 30
    meaning = "its capture or its group is not complete"

    def rejects(self, records: pl.DataFrame) -> pl.Expr | None:
        """By `status`. A record with none is ready."""
        if "status" not in records:
            return None
        return by_word("status", lambda status: code_of(status) in NOT_READY, pl.Boolean())

    def remedy(self, case: Case) -> str:
        """It has to be waited for."""
        if case.record["detail"]:  # In a series, a ready record waits for the rest of its group.
            return "The series' next call judges it again. With groups.max_wait_runs=0, groups don't wait."
        return "No setting admits it. Run again once its capture is complete."
