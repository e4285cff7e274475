"""What the stages share: the types of their columns, and small ways to build them."""

from collections.abc import Callable, Iterable
from typing import Any

import polars as pl

from pipeline.errors import Refused, did_you_mean
from pipeline.vocabulary import COMPONENT, COUNT_FIELDS, ENDINGS, FIELDS, SCALAR_FIELDS, kept_name

ENDING = pl.Enum(ENDINGS)
# Reasons and statuses: a few words in many records, held as codes.
WORD = pl.Categorical(pl.Categories("words", "admit"))
FIELD_TYPES: dict[str, pl.DataType] = (
    dict.fromkeys(SCALAR_FIELDS, pl.String()) | dict.fromkeys(COUNT_FIELDS, pl.Int64()) | {"reward": pl.Float64()}
)

# A record that no rule rejects is admitted.
UNDECIDED = pl.col("decision").is_null()
# A record's place in arrival order, from 0.
POSITION = pl.int_range(pl.len(), dtype=pl.UInt32)
# Rows that are worked on together in a long table.
SLICE = 1 << 18


def field(records: pl.DataFrame, name: str) -> pl.Expr:
    """A standard field, or nulls. A field that no record has is not a column."""
    if name not in records:
        return pl.lit(None, FIELD_TYPES[name])
    return pl.col(name)


def record_id(records: pl.DataFrame) -> pl.Expr:
    """Each record's `trajectory_id`, or `<source>:<row>` if it has none."""
    place = pl.format("{}:{}", "source", "row")
    if "trajectory_id" not in records:
        return place
    if records["trajectory_id"].has_nulls():
        return pl.coalesce("trajectory_id", place)
    return pl.col("trajectory_id")


def batch_order(records: pl.DataFrame) -> pl.Series:
    """The positions of the admitted records, in the order in which trainers get them."""
    admitted = records.select(pl.col("group_index").cast(pl.UInt32)).with_row_index("position").drop_nulls()
    return admitted.sort("group_index", maintain_order=True)["position"]


def by_word(column: str, look_up: Callable[[str], Any], dtype: pl.DataType) -> pl.Expr:
    """Look each word of an existing `WORD` column up once. Null stays null."""
    # The categories also hold the words of other tables that are alive, which does no harm.
    values = pl.Series([None if word is None else look_up(word) for word in WORD.categories], dtype=dtype)
    return pl.lit(values).gather(pl.col(column).cast(WORD).to_physical())


def is_coded(dtype: pl.DataType) -> bool:
    """Whether a column holds text as codes."""
    return isinstance(dtype, pl.Enum | pl.Categorical)


def slices(records: pl.DataFrame) -> Iterable[pl.DataFrame]:
    """Parts small enough that what is worked out on the way stays in the processor's cache."""
    return records.iter_slices(SLICE) if records.height > SLICE else [records]


def derive(records: pl.DataFrame, /, **columns: pl.Expr) -> pl.DataFrame:
    """`with_columns` for long row-by-row formulas, without a whole column for each step in them."""
    if records.height <= SLICE:
        return records.with_columns(**columns)
    derived = pl.concat(part.with_columns(**columns)[list(columns)] for part in slices(records))
    return records.with_columns(derived.drop_in_place(name).rechunk() for name in columns)


def require(records: pl.DataFrame, column: str, setting: str) -> None:
    """Refuse a setting that needs a field, or a reward component, which no record has."""
    if column in records:
        return
    if column.startswith(COMPONENT):
        raise Refused(
            f"{setting} names {column.removeprefix(COMPONENT)!r}, which no record has among its reward_components. "
            "Check the name; if the components lie elsewhere, set input.columns.reward_components=FIELD."
        )
    name = column.removeprefix("input_")
    if name != column and kept_name(name) == column:
        remedy = f" The {name} in decisions is Admit's own, made later."
    elif column in FIELDS:
        name = column
        remedy = f" If it has another name, set input.columns.{name}=THAT_NAME."
    else:
        name = column
        fields = (other for other in records.columns if not other.startswith("@"))
        remedy = did_you_mean(name, fields) or " Check its name."
    raise Refused(f"{setting} needs the field {name}, which no record has.{remedy}")
