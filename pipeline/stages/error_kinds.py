"""Errors grouped by kind: messages that differ only in ids, numbers, paths or addresses are one cause."""

from collections.abc import Iterable

import polars as pl

from pipeline.stages.trips import FailureCause

_LONGEST = 200

# Each step is a pattern and its replacement, in the syntax that Polars and DuckDB share. These leave the one line
# that says what went wrong.
_HEADLINE_STEPS = (
    # A Python traceback ends with its exception, after the indented frames.
    (r"(?s)^.*Traceback \(most recent call last\):[^\n]*\n(?:[ \t][^\n]*\n|\r?\n)*([^ \t\r\n])", "${1}"),
    (r"^\s+", ""),
    # A line that ends with a colon only announces the next.
    (r":[ \t\r]*\n\s*", ": "),
    (r"(?s)[ \t\r]*(?:\n.*)?$", ""),
)
_WORD = "[A-Za-z0-9_-]"
_OWNERS_OF_IDS = "sandbox|container|pod|job|request|session|task|trial|worker|instance|id"
_MASKING_STEPS = (
    # URLs, then Unix and Windows paths.
    (r"""[A-Za-z][A-Za-z0-9+.-]*://[^ '"<>)]*[^ '"<>).,:;]""", "*"),
    (r"""(^|[ '"=(\[:])(?:[A-Za-z]:\\|[~.]*/|[A-Za-z0-9_.-]+/[A-Za-z0-9_.-]+[/.])[^ '",:;)\]]+""", "${1}*"),
    # Ids that happen to have no digit: hexadecimal ones, and those that the word before announces.
    (rf"(?:{_WORD}*[_-])?\b[0-9a-f]{{6,}}\b{_WORD}*", "*"),
    (rf"""(?i)\b((?:{_OWNERS_OF_IDS})(?:_id)?[ =:'"]+)[a-z0-9]+[_-]{_WORD}+""", "${1}*"),
    (rf"{_WORD}*[0-9]{_WORD}*", "*"),
    # Decimals, times and IP addresses are now several masks in a row.
    (r"\*(?:[.,:/+]+\*)+", "*"),
)


def _replaced(text: pl.Expr, steps: Iterable[tuple[str, str]]) -> pl.Expr:
    for pattern, replacement in steps:
        text = text.str.replace_all(pattern, replacement)
    return text


def _shortened(text: pl.Expr) -> pl.Expr:
    return text.str.head(_LONGEST).replace("", None)


def error_headline(error: pl.Expr) -> pl.Expr:
    """A message's first line, or a traceback's exception. It is of the same kind as the whole message."""
    return _replaced(error, _HEADLINE_STEPS)


def error_kind_sql() -> str:
    """A DuckDB expression for a `FailureCause.kind`: the headline, with `*` for each id, number, path and address.

    Null for no message or a blank one.
    """
    text = "error"
    for pattern, replacement in _HEADLINE_STEPS + _MASKING_STEPS:
        quoted = pattern.replace("'", "''")
        with_group = replacement.replace("${1}", r"\1")
        text = f"regexp_replace({text}, '{quoted}', '{with_group}', 'g')"
    return f"nullif(left({text}, {_LONGEST}), '')"


def _count_causes(failures: pl.LazyFrame, within: list[str]) -> pl.LazyFrame:
    """One row for each cause within each value of these columns, commonest first."""
    error = pl.col("error").cast(pl.String) if "error" in failures.collect_schema() else pl.lit(None, pl.String)
    shared = [*within, "ending", "termination_reason"]
    headline = pl.col("headline")
    return (
        failures.select(*within, pl.col("ending", "termination_reason").cast(pl.String), error=error)
        # Each distinct message is masked once.
        .group_by(*shared, "error", maintain_order=True)
        .len()
        .with_columns(headline=error_headline(pl.col("error")))
        .group_by(*shared, kind=_shortened(_replaced(headline, _MASKING_STEPS)))
        .agg(count=pl.col("len").sum(), example=_shortened(headline.first()), alike=headline.n_unique() == 1)
        .with_columns(error=pl.when("alike").then("example").otherwise("kind"))
        .drop("alike")
        .sort("count", "termination_reason", "kind", "ending", descending=[True, False, False, False])
    )


def failure_causes(failures: pl.DataFrame | pl.LazyFrame, most: int = 3) -> list[FailureCause]:
    """The `most` commonest causes among these records, which have `ending`, `termination_reason` and maybe `error`."""
    # Every run with a failure comes here, and streaming takes milliseconds to start.
    causes = _count_causes(failures.lazy(), []).head(most).collect(engine="in-memory")
    return [FailureCause(**cause) for cause in causes.iter_rows(named=True)]


def failure_causes_by(failures: pl.DataFrame, column: str, most: int = 3) -> dict[int, list[FailureCause]]:
    """`failure_causes` for each value of an integer column, in one pass."""
    causes = _count_causes(failures.lazy(), [column]).filter(pl.int_range(pl.len()).over(column) < most)
    found: dict[int, list[FailureCause]] = {}
    for cause in causes.collect().iter_rows(named=True):
        value = cause.pop(column)
        found.setdefault(value, []).append(FailureCause(**cause))
    return found
