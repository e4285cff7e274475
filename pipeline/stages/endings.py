"""Each record's ending, and the decisions that need no policy: `invalid`, `pending` and `unknown_reason`."""

import shlex

import polars as pl

from pipeline.config.policy import Reading
from pipeline.errors import Refused
from pipeline.stages.columns import DECISION, ENDING, WORD, by_word, decided_as, first_that_applies
from pipeline.vocabulary import ENDINGS, NOT_READY, SCALAR_FIELDS, SOURCE_ENDING, code_of, ending_of
from pipeline.wording import place_of


def add_endings(frame: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """The user's `input.endings` outrank an importer's table, which outranks the built-in vocabularies."""
    reasons = "termination_reason"
    if reading.default_reason is not None:
        missing = by_word(reasons, lambda reason: not reason.strip(), pl.Boolean()).fill_null(True)
        if "detail" in frame:  # Nothing is known of how an unreadable record ended.
            missing &= pl.col("detail").is_null()
        frame = frame.with_columns(
            pl.when(missing).then(pl.lit(reading.default_reason, WORD)).otherwise(reasons).alias(reasons)
        )
    endings = [pl.col(SOURCE_ENDING).cast(ENDING)] if SOURCE_ENDING in frame else []
    if reading.endings:
        endings.insert(0, by_word(reasons, lambda reason: reading.endings.get(code_of(reason)), ENDING))
    return frame.with_columns(ending=pl.coalesce(*endings, by_word(reasons, ending_of, ENDING)))


def set_aside_unusable(frame: pl.DataFrame) -> pl.DataFrame:
    rules = {}
    if "detail" in frame:
        rules["invalid"] = pl.col("detail").is_not_null()
    if "status" in frame:
        rules["pending"] = by_word("status", lambda status: code_of(status) in NOT_READY, pl.Boolean())
    rules["unknown_reason"] = pl.col("ending").is_null()
    return frame.with_columns(first_that_applies(rules, earlier=pl.lit(None, DECISION)))


UNUSABLE = decided_as("invalid", "unknown_reason")


def describe_unusable(frame: pl.DataFrame) -> str | None:
    """Where the commonest kind of unusable record first occurs, its cause and the remedy."""
    if not frame.select(UNUSABLE.any()).item():
        return None
    faulty = frame.filter(UNUSABLE)
    commonest = faulty["decision"].mode().sort()[0]
    first = faulty.filter(decision=commonest).row(0, named=True)
    reason = first["termination_reason"]
    if commonest == "invalid":
        cause, name = first["detail"], first["detail"].split()[0]
        remedy = (
            f"Mend it, or set input.columns.{name}=<the right field>" if name in SCALAR_FIELDS else "Mend or remove it"
        )
    elif reason is None or not reason.strip():
        cause, remedy = "it has no termination_reason", "If those ended normally, set input.default_reason=ENV_DONE"
    else:
        setting = shlex.quote(f"+input.endings.{code_of(reason)}=error")
        cause = f"the reason {reason!r} is not known"
        remedy = f"Give it one of the endings {', '.join(ENDINGS)}, as in {setting}"
    return f"At {place_of(first)}, {cause}. {remedy}."


def too_many_unusable(count: int, total: int, examples: pl.DataFrame, reading: Reading) -> Refused:
    return Refused(
        f"{count:,} of {total:,} records can't be used. {describe_unusable(examples)} "
        f"To go on without them, raise input.max_invalid_rate (now {reading.max_invalid_rate:g})."
    )


def refuse_if_mostly_unusable(frame: pl.DataFrame, reading: Reading) -> None:
    count = frame.select(UNUSABLE.sum()).item() if frame["decision"].null_count() < frame.height else 0
    if count > 1 and count / frame.height > reading.max_invalid_rate:
        raise too_many_unusable(count, frame.height, frame, reading)
