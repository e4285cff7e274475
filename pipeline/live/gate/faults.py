"""Finding the records that a user's SQL expression can't judge.

The batch job refuses its input for one of these. A gate's input never ends, so there the record is `invalid` and the
others go on. Nothing here runs until some stage has refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import polars as pl

from pipeline.config.expressions import Expression
from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.sources.field_types import column_as_text
from pipeline.stages.columns import UNDECIDED
from pipeline.stages.expressions import evaluate
from pipeline.stages.validation import as_number
from pipeline.vocabulary import SCALAR_FIELDS, kept_name


@dataclass(frozen=True)
class Judgeable:
    """The records that can be judged, with types that allow it, and by row why each other one can't."""

    sound: pl.DataFrame
    faults: dict[int, str]


def _refusal(records: pl.DataFrame, expression: Expression) -> str | None:
    try:
        evaluate(records, expression, absent_is_null=True)
    except Refused as refusal:
        return str(refusal)
    return None


def _readings(column: pl.Series) -> list[pl.Series]:
    """A column as it is, and as each other type. A value that doesn't fit a type is null there."""
    table = column.to_frame()
    text = table.select(column_as_text(column.name, column.dtype).alias(column.name)).to_series()
    numbers = table.select(as_number(column.name, column.dtype).value.alias(column.name)).to_series()
    if (numbers == numbers.cast(pl.Int64, strict=False)).sum() == numbers.count():
        numbers = numbers.cast(pl.Int64)
    flags = text.replace_strict({"true": True, "1": True, "false": False, "0": False}, default=None)
    nothing = pl.repeat(None, len(column), dtype=pl.Null, eager=True).alias(column.name)
    return [column, numbers, flags, text, nothing]


def _with_fitting_types(records: pl.DataFrame, expression: Expression) -> Judgeable:
    """One odd value turns a whole column into text. Find the types that suit the expression and the most values."""
    own_fields = (kept_name(name) for name in expression.fields if name not in SCALAR_FIELDS)
    names = [name for name in own_fields if name in records]
    choices = product(*(_readings(records[name]) for name in names))
    for columns in sorted(choices, key=lambda columns: sum(column.null_count() for column in columns)):
        retyped = records.with_columns(columns)
        if _refusal(retyped.clear(), expression) is not None:
            continue
        faults = {}
        for column in columns:
            misfits = records.filter(column.is_null() & records[column.name].is_not_null())
            for row, value in misfits.select("row", column.name).iter_rows():
                faults[row] = f"{expression.key} can't be applied to its {column.name}, which is {value!r:.80}"
        return Judgeable(without_rows(retyped, faults), faults)
    return Judgeable(records, {})


def _refused_values(records: pl.DataFrame, expression: Expression) -> Iterator[tuple[int, str]]:
    """The row of each record that the expression refuses by itself, with the refusal. Found by halving."""
    refusal = _refusal(records, expression)
    if refusal is None or records.is_empty():
        return
    if records.height == 1:
        yield records["row"][0], refusal.removesuffix(".")
        return
    half = records.height // 2
    yield from _refused_values(records[:half], expression)
    yield from _refused_values(records[half:], expression)


def without_rows(records: pl.DataFrame, rows: dict[int, str]) -> pl.DataFrame:
    """The records but those with these rows."""
    return records.filter(~pl.col("row").is_in(list(rows))) if rows else records


def sort_out_faults(records: pl.DataFrame, expressions: Sequence[Expression]) -> Judgeable:
    """Set aside the records to which one of the expressions can't be applied."""
    faults: dict[int, str] = {}
    for expression in expressions:
        if _refusal(records, expression) is None:
            continue
        retyped = _with_fitting_types(records, expression)
        refused = dict(_refused_values(retyped.sound, expression))
        records = without_rows(retyped.sound, refused)
        faults |= retyped.faults | refused
    return Judgeable(records, faults)


def negative_costs(judged: pl.DataFrame, policy: Policy) -> dict[int, str]:
    """By row, the judged records that would train with a penalty term below 0, and which term that is."""
    faults = {}
    pays_its_own = judged.filter(UNDECIDED, ~pl.col("included"))
    for term in policy.expressions:
        if term.key.startswith("penalty.terms."):
            costs = pays_its_own.select("row", cost=evaluate(pays_its_own, term))
            for row, cost in costs.filter(pl.col("cost") < 0).iter_rows():
                faults[row] = f"{term.key} is {cost:g} for it, and a cost is 0 or more"
    return faults
