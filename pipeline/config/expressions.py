"""The `where` setting: one SQL predicate over a single record."""

from collections.abc import Mapping
from contextlib import suppress

import polars as pl

from pipeline.errors import Refused
from pipeline.vocabulary import COUNT_FIELDS, SCALAR_FIELDS


def parse(where: str, types: Mapping[str, pl.DataType] | None = None) -> pl.Expr:
    """`types` are those of the fields that it names. Before any record is read, they are guessed."""
    try:
        # In brackets, a stray last word is an error and not an alias.
        predicate = pl.sql_expr(f"({where}\n)")
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise Refused(f"where is not a SQL predicate ({cause}). Write one such as: output_tokens < 4000") from None
    words = set(SCALAR_FIELDS) - {"reward", *COUNT_FIELDS}
    types = types or {name: pl.String() if name in words else pl.Float64() for name in predicate.meta.root_names()}
    # A clash of types is reported when the predicate is applied.
    with suppress(pl.exceptions.PolarsError):
        if not predicate.meta.is_row_separable(schema=types):
            raise Refused("where must judge one record at a time. Take out the aggregate or window function.")
    return predicate
