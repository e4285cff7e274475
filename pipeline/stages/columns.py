"""What the stages share: the types of their columns, and small ways to build them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import polars as pl

from pipeline.errors import Refused, did_you_mean
from pipeline.vocabulary import COUNT_FIELDS, DECISIONS, ENDINGS, FIELDS, SCALAR_FIELDS, kept_name

DECISION = pl.Enum(DECISIONS)
ENDING = pl.Enum(ENDINGS)
# Reasons and statuses: a few words in many records, held as codes.
WORD = pl.Categorical(pl.Categories("words", "admit"))
FIELD_TYPES: dict[str, pl.DataType] = {
    name: pl.Float64() if name == "reward" else pl.Int64() if name in COUNT_FIELDS else pl.String()
    for name in SCALAR_FIELDS
}

# Null until some rule decides; a record that no rule rejects is admitted.
UNDECIDED = pl.col("decision").is_null()
POSITION = pl.int_range(pl.len(), dtype=pl.UInt32)
SLICE = 1 << 18
_CODES = {name: pl.lit(name, DECISION) for name in DECISIONS}


def field(frame: pl.DataFrame, name: str) -> pl.Expr:
    """A standard field, or nulls. A field that no record has is not a column."""
    if name not in frame:
        return pl.lit(None, FIELD_TYPES[name])
    return pl.col(name)


def record_id(frame: pl.DataFrame) -> pl.Expr:
    place = pl.format("{}:{}", "source", "row")
    if "trajectory_id" not in frame:
        return place
    return pl.coalesce("trajectory_id", place) if frame["trajectory_id"].has_nulls() else pl.col("trajectory_id")


def first_that_applies(rules: Mapping[str, pl.Expr], earlier: pl.Expr | None = None) -> pl.Expr:
    """The `decision` column after these rules. Earlier decisions stand, and a rule that gives null doesn't apply."""
    earlier = pl.col("decision") if earlier is None else earlier
    chain: Any = pl.when(earlier.is_not_null()).then(earlier)
    for decision, applies in rules.items():
        chain = chain.when(applies).then(_CODES[decision])
    decided: pl.Expr = chain.alias("decision")
    return decided


def decided_as(*decisions: str) -> pl.Expr:
    return pl.any_horizontal(pl.col("decision").eq_missing(_CODES[decision]) for decision in decisions)


def got_past(decision: str) -> pl.Expr:
    return (pl.col("decision").to_physical() > DECISIONS.index(decision)).fill_null(True)


def by_word(column: str, meaning: Callable[[str], Any], dtype: pl.DataType) -> pl.Expr:
    """Look each word of an existing `WORD` column up once. Null stays null."""
    # The categories also hold the words of other tables that are alive, which does no harm.
    meanings = pl.Series([None if word is None else meaning(word) for word in WORD.categories], dtype=dtype)
    return pl.lit(meanings).gather(pl.col(column).cast(WORD).to_physical())


def is_coded(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Enum | pl.Categorical)


def slices(frame: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """Parts small enough that what is worked out on the way stays in the processor's cache."""
    return frame.iter_slices(SLICE) if frame.height > SLICE else [frame]


def derive(frame: pl.DataFrame, **columns: pl.Expr) -> pl.DataFrame:
    """`with_columns` for long row-by-row formulas, without a whole column for each step in them."""
    if frame.height <= SLICE:
        return frame.with_columns(**columns)
    derived = pl.concat(part.with_columns(**columns).select(*columns) for part in slices(frame))
    return frame.with_columns(derived.drop_in_place(name).rechunk() for name in columns)


def require(frame: pl.DataFrame, name: str, setting: str) -> None:
    """Refuse a setting that needs a field which no record has."""
    if name in frame:
        return
    if kept_name(own := name.removeprefix("input_")) == name != own:
        name, remedy = own, f" The {own} in decisions is Admit's own, made later."
    elif name in FIELDS:
        remedy = f" If it has another name, set input.columns.{name}=<that name>."
    else:
        remedy = did_you_mean(name, (column for column in frame.columns if column[0] != "@")) or " Check its name."
    raise Refused(f"{setting} needs the field {name}, which no record has.{remedy}")
