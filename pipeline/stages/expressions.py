"""Applying a user's SQL expression to records."""

import polars as pl

from pipeline.config.expressions import COMPONENT_PREFIX, Expression
from pipeline.errors import Refused
from pipeline.stages.columns import FIELD_TYPES, is_coded, record_id, require
from pipeline.vocabulary import COMPONENT, kept_name

_RESULT = "@result"


def _column_of(name: str, records: pl.DataFrame) -> str:
    """The column that holds the field which an expression calls `name`."""
    if name.startswith(COMPONENT_PREFIX) and name not in records:
        return COMPONENT + name.removeprefix(COMPONENT_PREFIX)
    return kept_name(name)


def _field_values(records: pl.DataFrame, name: str, expression: Expression, absent_is_null: bool) -> pl.Expr:
    if name == "trajectory_id":
        return record_id(records)
    column = _column_of(name, records)
    if absent_is_null and column not in records:
        return pl.lit(None, FIELD_TYPES.get(name, pl.Null()))
    require(records, column, expression.key)
    dtype = records.schema[column]
    if is_coded(dtype):
        return pl.col(column).cast(pl.String)
    if expression.kind == "number" and (dtype.is_integer() or dtype.is_decimal()):
        return pl.col(column).cast(pl.Float64)  # Integers would wrap round, and unsigned ones can't go below 0.
    return pl.col(column)


def _about_text(fields: pl.DataFrame) -> str:
    """What may mend a clash of types, if any of an expression's fields holds text."""
    text_fields = [name for name, dtype in fields.schema.items() if dtype == pl.String]
    if not text_fields:
        return ""
    own = [name for name in text_fields if name not in FIELD_TYPES]
    cause = "Ids are text, so write task_id = '7'."
    if own:
        cause = f"{own[0]} is text, as is any field or measure whose values mix booleans, numbers or words."
    return f" {cause} try_cast(x as double) reads text as a number."


def _checked(values: pl.Series, expression: Expression, fields: pl.DataFrame) -> pl.Series:
    if expression.kind == "predicate":
        if values.dtype not in (pl.Boolean, pl.Null):
            raise Refused(
                f"{expression.key} gives {values.dtype} values, not true or false. "
                f"Write a comparison, as in reward > 0.{_about_text(fields)}"
            )
        return values.cast(pl.Boolean)
    if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
        raise Refused(
            f"{expression.key} gives {values.dtype} values, not numbers. "
            f"Write one that does, such as case when model = 'a' then 1 else 0 end.{_about_text(fields)}"
        )
    numbers = values.cast(pl.Float64)
    return numbers.set(~numbers.is_finite().fill_null(True), None)


def evaluate(records: pl.DataFrame, expression: Expression, *, absent_is_null: bool = False) -> pl.Series:
    """Each record's value: true, false or null for a predicate, and otherwise a finite number or null.

    A field that no record has is refused, unless `absent_is_null`. So is a clash of types.
    """
    fields = [_field_values(records, name, expression, absent_is_null).alias(name) for name in expression.fields]
    values = records.select(pl.col("row").alias("@row"), *fields)
    expression.refuse_if_it_spans_records(values.schema)
    try:
        result = values.with_columns(expression.parsed.alias(_RESULT))[_RESULT]
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise Refused(f"{expression.key} can't be applied: {cause}.{_about_text(values)}") from None
    return _checked(result, expression, values)
