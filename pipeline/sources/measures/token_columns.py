"""The token checks of a table, without a Python object for each token or each record.

A check's outcome depends only on a few facts: which lists a record has, which are as long as which, and what kinds of
values they hold. Polars works those out, and of the records that agree in all of them only the first is checked.
"""

from collections.abc import Iterator
from typing import Any

import polars as pl

from pipeline.conversations.sequences import FIELDS_READ_FOR_TOKENS
from pipeline.sources.measures.records import token_fields_by_record
from pipeline.sources.measures.token_checks import check_tokens
from pipeline.vocabulary import HAS_TOKENS, TOKEN_FAULT, Record

_COUNTS = ("input_tokens", "output_tokens")
_MASKS = ("loss_mask", "completion_mask")
_IDS = ("token_ids", "prompt_ids", "completion_ids")
# Fewer records are checked one by one sooner than Polars could compare them.
_FEW = 8


def _is_comparable(name: str, dtype: pl.DataType) -> bool:
    """Whether `_facts` can tell all that matters about a column of this type."""
    if dtype == pl.Null:
        return True
    if name in _COUNTS:
        return dtype.is_integer() or dtype.is_float()
    if not isinstance(dtype, pl.List):
        return False
    inner = dtype.inner
    if name == "sequences":
        return isinstance(inner, pl.Struct)
    return inner.is_integer() or inner.is_float() or inner == pl.Boolean


def _value_facts(name: str, lists: pl.Series) -> Iterator[pl.Series]:
    """Facts about the values in a column's lists."""
    if name not in (*_IDS, *_MASKS):
        if lists.dtype == pl.List(pl.Boolean):
            yield lists.list.drop_nulls().list.len() == 0
        return
    values = lists.explode(empty_as_null=False, keep_nulls=False)
    if values.has_nulls():
        yield lists.list.drop_nulls().list.len() == lists.list.len()
    if name in _MASKS:
        yield lists.list.max().cast(pl.Float64).sign()
        yield lists.list.min().cast(pl.Float64).sign()
        if values.dtype.is_float():
            yield lists.list.sum().is_finite()
    elif values.dtype.is_float():
        yield lists.list.eval(pl.element() % 1 == 0).list.all()


def _facts(table: pl.DataFrame) -> Iterator[pl.Series]:
    lists = {column.name: column for column in table if isinstance(column.dtype, pl.List)}
    if "sequences" in lists:
        yield _sequence_facts(lists.pop("sequences"))
    lengths = {name: column.list.len().cast(pl.Int64) for name, column in lists.items()}
    sizes = lengths | {name: table[name].cast(pl.Float64) for name in _COUNTS if name in table}
    totals = [lengths[name] for name in ("token_ids", "completion_ids") if name in lengths]
    if "prompt_ids" in lengths and "completion_ids" in lengths:
        totals.append(lengths["prompt_ids"] + lengths["completion_ids"])
    if all(name in sizes for name in _COUNTS):
        sizes["both counts"] = sizes["input_tokens"] + sizes["output_tokens"]
    for size in sizes.values():
        yield size.floor().sign()
        yield from (size == total for total in totals)
    for name, column in lists.items():
        yield from _value_facts(name, column)


def _sequence_facts(sequences: pl.Series) -> pl.Series:
    """For each record, a list that says of each of its sequences which other it is like."""
    owners = pl.DataFrame({"sequence": sequences}).with_row_index("owner").explode("sequence", empty_as_null=True)
    items = owners["sequence"]
    alike = _first_alike(items.struct.unnest()).zip_with(items.is_not_null(), pl.Series([None], dtype=pl.UInt32))
    by_owner = owners.select("owner", alike=alike).group_by("owner", maintain_order=True).agg("alike")
    return pl.DataFrame({"alike": by_owner["alike"], "length": sequences.list.len()}).to_struct()


def _first_alike(table: pl.DataFrame) -> pl.Series:
    """For each row of token fields, the position of the first row whose check must have the same outcome."""
    position = pl.int_range(pl.len(), dtype=pl.UInt32)
    names = [name for name in table.columns if name in FIELDS_READ_FOR_TOKENS]
    if not all(_is_comparable(name, table.schema[name]) for name in names):
        return table.select(position).to_series()
    facts = {str(number): fact for number, fact in enumerate(_facts(table.select(names)))}
    if not facts:
        return pl.zeros(table.height, pl.UInt32, eager=True)
    return pl.DataFrame(facts).with_columns(first=position).select(pl.col("first").min().over(*facts)).to_series()


def _values(column: pl.Series) -> list[Any]:
    dtype = column.dtype
    is_numbers = isinstance(dtype, pl.List) and (dtype.inner.is_integer() or dtype.inner.is_float())
    if not is_numbers or column.explode(empty_as_null=False, keep_nulls=False).has_nulls():
        return column.to_list()
    return [None if each is None else each.to_numpy() for each in column]


def token_fields_of(table: pl.DataFrame) -> list[Record]:
    """The rows of a table of token fields. Lists of numbers come as arrays, without a Python object for each token."""
    return token_fields_by_record({column.name: _values(column) for column in table})


def check_token_columns(table: pl.DataFrame) -> dict[str, pl.Series]:
    """`HAS_TOKENS` and `TOKEN_FAULT` of a table of token fields under their standard names."""
    first = _first_alike(table) if table.height > _FEW else pl.int_range(table.height, dtype=pl.UInt32, eager=True)
    checked_rows = first.unique().sort()
    checks = check_tokens(token_fields_of(table[checked_rows]))
    outcome = checked_rows.search_sorted(first)
    return {
        HAS_TOKENS: pl.Series(checks[HAS_TOKENS], dtype=pl.Boolean).gather(outcome),
        TOKEN_FAULT: pl.Series(checks[TOKEN_FAULT], dtype=pl.String).gather(outcome),
    }
