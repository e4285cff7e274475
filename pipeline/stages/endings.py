"""Each record's ending, and the rules that set a record aside whatever the policy."""

import polars as pl

from pipeline.config.expressions import Expression
from pipeline.config.policy_sections import Reading
from pipeline.errors import Refused
from pipeline.stages.columns import ENDING, WORD, by_word
from pipeline.stages.decisions import NO_DECISION, decided_as, first_that_applies
from pipeline.stages.expressions import evaluate
from pipeline.stages.rules import RULES
from pipeline.stages.rules.base import ReadingRule
from pipeline.vocabulary import ENDINGS, SCALAR_FIELDS, SOURCE_ENDING, Ending, code_of, ending_of
from pipeline.wording import place_of, setting

UNUSABLE = decided_as("invalid", "unknown_reason")
_REASON = "termination_reason"
# Of several `input.ending_when` that hold, the first wins.
_PRECEDENCE: tuple[Ending, ...] = ("error", "discarded", "timeout", "truncation", "done")


def _is_readable(records: pl.DataFrame) -> pl.Expr:
    """Nothing is known of how an unreadable record ended."""
    return pl.col("detail").is_null() if "detail" in records else pl.lit(True)


def _with_default_reason(records: pl.DataFrame, default: str) -> pl.DataFrame:
    has_none = by_word(_REASON, lambda reason: not reason.strip(), pl.Boolean()).fill_null(True)
    reason = pl.when(has_none & _is_readable(records)).then(pl.lit(default, WORD)).otherwise(_REASON)
    return records.with_columns(reason.alias(_REASON))


def _ending_by_predicate(records: pl.DataFrame, ending: Ending, sql: str) -> pl.Expr:
    # A night without errors has no `error` field, and is no cause to refuse a predicate on it.
    holds = evaluate(records, Expression(f"input.ending_when.{ending}", sql, "predicate"), absent_is_null=True)
    return pl.when(pl.lit(holds) & _is_readable(records)).then(pl.lit(ending, ENDING))


def add_endings(records: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """Add `ending`, from the first that gives one: `ending_when`, `endings`, the importer, the built-in reasons."""
    if reading.default_reason is not None:
        records = _with_default_reason(records, reading.default_reason)
    predicates = reading.ending_when
    endings = [_ending_by_predicate(records, each, predicates[each]) for each in _PRECEDENCE if each in predicates]
    if reading.endings:
        endings.append(by_word(_REASON, lambda reason: reading.endings.get(code_of(reason)), ENDING))
    if SOURCE_ENDING in records:
        endings.append(pl.col(SOURCE_ENDING).cast(ENDING))
    endings.append(by_word(_REASON, ending_of, ENDING))
    return records.with_columns(ending=pl.coalesce(endings))


def apply_reading_rules(records: pl.DataFrame) -> pl.DataFrame:
    """Add `decision`, with `invalid`, `pending` and `unknown_reason` decided."""
    rejected = {rule.decision: rule.rejects(records) for rule in RULES if isinstance(rule, ReadingRule)}
    applicable = {decision: applies for decision, applies in rejected.items() if applies is not None}
    return records.with_columns(first_that_applies(applicable, earlier=NO_DECISION))


def describe_unusable(records: pl.DataFrame) -> str | None:
    """Where the commonest kind of unusable record first occurs, its cause and the remedy. None if there is none."""
    if not records.select(UNUSABLE.any()).item():
        return None
    unusable = records.filter(UNUSABLE)
    commonest = unusable["decision"].mode().sort()[0]
    first = unusable.filter(decision=commonest).row(0, named=True)
    reason = first[_REASON]
    if commonest == "invalid":
        cause = first["detail"]
        name = cause.split()[0]
        remedy = "Mend or remove it"
        if name in SCALAR_FIELDS:
            remedy = f"Mend it, or name the right field with input.columns.{name}=FIELD"
    elif reason is None or not reason.strip():
        cause = "it has no termination_reason"
        remedy = "If those ended normally, set input.default_reason=ENV_DONE"
    else:
        cause = f"the reason {reason!r} is not known"
        example = setting(f"+input.endings.{code_of(reason)}", "error")
        remedy = f"Give it one of the endings {', '.join(ENDINGS)}, as in {example}"
    return f"At {place_of(first)}, {cause}. {remedy}."


def too_many_unusable(count: int, total: int, examples: pl.DataFrame, reading: Reading) -> Refused:
    """The refusal for `count` unusable records in `total`. `examples` must hold one of them."""
    return Refused(
        f"{count:,} of {total:,} records can't be used. {describe_unusable(examples)} "
        f"To go on without them, raise input.max_invalid_rate (now {reading.max_invalid_rate:g})."
    )


def refuse_if_mostly_unusable(records: pl.DataFrame, reading: Reading) -> None:
    """Refuse when unusable records exceed both one record and `input.max_invalid_rate`."""
    if not records["decision"].count():
        return
    count = records.select(UNUSABLE.sum()).item()
    if count > 1 and count / records.height > reading.max_invalid_rate:
        raise too_many_unusable(count, records.height, records, reading)
