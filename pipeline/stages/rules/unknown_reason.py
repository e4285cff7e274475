"""The decision `unknown_reason`."""

import polars as pl

from pipeline.stages.rules.base import Case, ReadingRule
from pipeline.vocabulary import ENDINGS, code_of
from pipeline.wording import setting


class UnknownReason(ReadingRule):
    """Nothing says how the record ended, and Admit never guesses."""

    decision = "unknown_reason"
    order = 40
    meaning = "no known termination reason"
    setting = "input.endings, input.default_reason"

    def rejects(self, records: pl.DataFrame) -> pl.Expr | None:
        """The reason is missing, or is in no table."""
        return pl.col("ending").is_null()

    def remedy(self, case: Case) -> str:
        """Say what the reason means, or give a reason to records that have none."""
        reason = case.record["termination_reason"]
        if reason is None or not reason.strip():
            return "If it ended normally, set input.default_reason=ENV_DONE."
        example = setting(f"+input.endings.{code_of(reason)}", "error")
        return f"Give its reason one of the endings {', '.join(ENDINGS)}, as in {example}."
