"""Raw values of any type become typed fields. What can't be typed makes its record `invalid`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from pipeline.sources.field_types import column_as_text, with_common_types
from pipeline.stages.columns import FIELD_TYPES, WORD
from pipeline.vocabulary import COMPONENT, HAS_TOKENS, ORDER, SCALAR_FIELDS

_NO_VALUE = ["", "na", "n/a", "#n/a", "<na>", "null", "none"]
_LARGEST_EXACT = 2**53
_WORDS = ("termination_reason", "status")
# In a long table these repeat so often that codes save a good part of the memory.
_REPEATED = ("environment", "task_id", "model")
_LONG_TABLE = 1 << 17


class Typed(NamedTuple):
    """A raw column as its field's type."""

    # Null where the raw value is missing or doesn't fit.
    value: pl.Expr
    # True where the raw value doesn't fit. None if every value of the raw type does.
    misfit: pl.Expr | None


@lru_cache(maxsize=256)
def as_number(name: str, dtype: pl.DataType) -> Typed:
    """A column as finite floats. Text is read as a number or boolean, and NaN and infinity are missing."""
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        number = pl.col(name).cast(pl.Float64)
        misfit = None
    else:
        text = column_as_text(name, dtype).str.strip_chars().str.to_lowercase()
        number = text.replace({"true": "1", "false": "0"}).cast(pl.Float64, strict=False)
        misfit = number.is_null() & ~text.is_in(_NO_VALUE)
    return Typed(pl.when(number.is_finite()).then(number), misfit)


@lru_cache(maxsize=256)
def _as_count(name: str, dtype: pl.DataType) -> Typed:
    number = Typed(pl.col(name), None) if dtype.is_integer() else as_number(name, dtype)
    # A step may be -1, "before training". A negative length would turn a penalty into a bonus.
    lowest = -_LARGEST_EXACT if name.endswith("step") else 0
    fits = number.value.is_between(lowest, _LARGEST_EXACT)
    if not dtype.is_integer():
        fits &= number.value == number.value.floor()
    misfit = ~fits if number.misfit is None else number.misfit | ~fits
    return Typed(pl.when(fits).then(number.value.cast(pl.Int64, strict=False)), misfit)


def _complaint(name: str, dtype: pl.DataType) -> pl.Expr:
    if name == "reward":
        wanted = "a number"
    elif name.endswith("step"):
        wanted = "a whole number"
    else:
        wanted = "a count of tokens"
    return pl.format(f"{name} is not {wanted}: {{}}", column_as_text(name, dtype).str.head(80))


def _as_text_field(column: pl.Series) -> pl.Expr | None:
    """None if the column is right as it is."""
    name = column.name
    is_clean = column.dtype == pl.String and not (column == "").any()
    text = pl.col(name) if is_clean else column_as_text(name, column.dtype)
    if name in _WORDS:
        return text.cast(WORD)
    if name in _REPEATED and len(column) > _LONG_TABLE:
        return text.cast(pl.Categorical)
    return None if is_clean else text


def _validate(raw: pl.DataFrame) -> pl.DataFrame:
    typed = {}
    misfits = {}
    schema = raw.schema
    for name, dtype in schema.items():
        if name.startswith(COMPONENT):
            typed[name] = as_number(name, dtype).value
        elif name in SCALAR_FIELDS and FIELD_TYPES[name] == pl.String:
            text = _as_text_field(raw[name])
            if text is not None:
                typed[name] = text
        elif name in SCALAR_FIELDS:
            number = as_number(name, dtype) if name == "reward" else _as_count(name, dtype)
            typed[name] = number.value
            if number.misfit is not None:
                misfits[name] = number.misfit
    # Complaints are costly to build, and most tables need none.
    occur = raw.select(**{name: misfit.any() for name, misfit in misfits.items()})
    complaints = [pl.when(misfits[name]).then(_complaint(name, schema[name])) for name in misfits if occur[name][0]]
    if complaints:
        earlier = [pl.col("detail")] if "detail" in raw else []
        typed["detail"] = pl.coalesce(*earlier, *complaints)
    return raw.with_columns(**typed)


def validate(raw: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One typed table from the readers' raw ones. `detail`, if present, is set exactly for invalid records."""
    return join([_validate(part) for part in raw])


def _with_codes_in_all(parts: list[pl.DataFrame]) -> list[pl.DataFrame]:
    """A field that one table holds as codes is held so in all. Otherwise their common type would be text."""
    coded = {name for part in parts for name in _REPEATED if name in part and part[name].dtype == pl.Categorical}
    return [part.cast({name: pl.Categorical for name in coded if name in part}) if coded else part for part in parts]


def join(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """Typed tables as one, with every column that any of them has. The list is used up."""
    parts[:] = with_common_types(_with_codes_in_all(parts))
    if len(parts) == 1:
        return parts[0]
    joined = pl.concat(parts, how="diagonal")
    parts.clear()
    # Made contiguous a column at a time. Left to Polars, that happens later and for all columns at once.
    joined = pl.DataFrame([joined.drop_in_place(name).rechunk() for name in joined.columns])
    # A table in which no record has tokens lacks that column.
    return joined.with_columns(pl.col(HAS_TOKENS).fill_null(False)) if HAS_TOKENS in joined else joined


def _sortable(text: pl.Series) -> pl.Series:
    """Text as whole numbers, numbers or times, if every value is one; else as it is."""
    text = text.str.strip_chars()
    text = text.set(text.str.to_lowercase().is_in([*_NO_VALUE, "nan"]), None)
    times = text.str.replace("[Zz]$", "+00:00").str.to_datetime("%+", strict=False)
    for reading in (text.cast(pl.Int64, strict=False), text.cast(pl.Float64, strict=False), times):
        if reading.null_count() == text.null_count():
            return reading
    return text


def in_arrival_order(frame: pl.DataFrame) -> pl.DataFrame:
    """Apply `input.order_by`. Ties keep file order, and records without the field come last."""
    key = frame[ORDER]
    if key.dtype == pl.String:
        key = _sortable(key)
    return frame.sort(pl.lit(key), nulls_last=True, maintain_order=True).drop(ORDER)
