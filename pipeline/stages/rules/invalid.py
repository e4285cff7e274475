"""The decision `invalid`."""

import polars as pl

from pipeline.stages.rules.base import Case, ReadingRule


class Invalid(ReadingRule):
    """The record can't be read, or a field has a value of the wrong kind."""

    decision = "invalid"
    order = 10
    meaning = "can't be read"

    def rejects(self, records: pl.DataFrame) -> pl.Expr | None:
        """Readers and validation set `detail` on exactly these."""
        return pl.col("detail").is_not_null() if "detail" in records else None

    def remedy(self, case: Case) -> str:
        """Only its author can help."""
        return "No setting admits it. Mend the record."
