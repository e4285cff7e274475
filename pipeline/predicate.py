"""The `where` setting: one SQL predicate over a single record."""

import polars as pl


def parse(where: str) -> pl.Expr:
    try:
        # In brackets, a stray last word is an error and not an alias.
        predicate = pl.sql_expr(f"({where}\n)")
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"is not a SQL predicate ({cause}). Write one such as: output_tokens < 4000") from None
    if not predicate.meta.is_row_separable():
        raise ValueError("must judge one record at a time. Take out the aggregate or window function.")
    return predicate
