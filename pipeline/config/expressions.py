"""Users' SQL expressions over one record, such as `where` and `reward.formula`: parsing and checking them."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from pipeline.errors import Refused, did_you_mean
from pipeline.vocabulary import BUILT_IN_MEASURES, DECISION_COLUMNS, SCALAR_FIELDS, TEXT_FIELDS
from pipeline.wording import setting

if TYPE_CHECKING:
    import polars as pl

COMPONENT_PREFIX = "reward_components."

_NAME = r'(?:[^\W\d]\w*|"[^"]*")'
_TOKEN = re.compile(
    rf"""(?P<text>'[^']*'|--[^\n]*|/\*.*?\*/)
    | (?P<query>\bselect\b|\((?:\s|--[^\n]*+|/\*.*?\*/)*+from\b)
    | (?P<dotted>{_NAME}(?:\.{_NAME})+)
    | (?P<name>{_NAME})
    | (?P<decimal>(?:\d+\.\d*+|\.\d++)(?!e))""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_EXAMPLES = {"predicate": "output_tokens < 4000", "number": "0.5 * reward + 0.1"}


@dataclass(frozen=True)
class Expression:
    """One SQL expression, and the key of the setting that holds it. Polars is imported when it is first parsed."""

    key: str
    sql: str
    kind: Literal["predicate", "number"]

    @property
    def parsed(self) -> "pl.Expr":
        """The expression over columns that are named as its fields are. Raises `Refused` if it is not SQL."""
        return _parse(self)

    @property
    def fields(self) -> tuple[str, ...]:
        """The names that it reads. A dotted name, such as `reward_components.tests`, is one field."""
        return tuple(dict.fromkeys(self.parsed.meta.root_names()))

    def check(self, other_fields: Collection[str], *, keep: Sequence[str], measures: Sequence[str]) -> None:
        """Refuse it unless it reads only one record's standard fields, components and `other_fields`.

        `keep` and `measures` are those settings as they stand, which a suggestion must not undo.
        """
        import polars as pl

        for name in self.fields:
            if name not in SCALAR_FIELDS and name not in other_fields and not name.startswith(COMPONENT_PREFIX):
                raise Refused(f"{self.key} uses {name}, {_why_unknown(name, other_fields, keep, measures)}")
        guessed_types = {name: pl.String() if name in TEXT_FIELDS else pl.Float64() for name in self.fields}
        self.refuse_if_it_spans_records(pl.Schema(guessed_types))

    def refuse_if_it_spans_records(self, types: "pl.Schema") -> None:
        """Refuse aggregates and windows: a gate would give other results than the batch job."""
        import polars as pl

        # A clash of types is reported when the expression is applied.
        with suppress(pl.exceptions.PolarsError):
            if not self.parsed.meta.is_row_separable(schema=types):
                raise Refused(f"{self.key} must judge one record at a time. Take out the aggregate or window function.")


def _why_unknown(name: str, other_fields: Collection[str], keep: Sequence[str], measures: Sequence[str]) -> str:
    if name in BUILT_IN_MEASURES:
        return f"which is a measure that is not switched on. Set {setting('measures', [*measures, name])}."
    if name in DECISION_COLUMNS:
        return "which is added later, and it sees only a record's own fields. Use termination_reason or reward."
    known = [*SCALAR_FIELDS, *other_fields, *BUILT_IN_MEASURES]
    if "." in name:
        known.append(COMPONENT_PREFIX + name.partition(".")[2])
    return (
        f"which is not a standard field or a measure.{did_you_mean(name, known)} "
        f"If the records have it, set {setting('input.keep', [*keep, name])}. Text goes in single quotes."
    )


@lru_cache(maxsize=256)
def _parse(expression: Expression) -> "pl.Expr":
    import polars as pl

    no_queries = Refused(f"{expression.key} sees one record, and can't read files or tables. Take out the subquery.")

    def rewrite(token: re.Match[str]) -> str:
        if token.lastgroup == "query":  # Polars would open a subquery's files as it parses.
            raise no_queries
        if token.lastgroup == "dotted":
            return '"' + token[0].replace('"', "") + '"'
        if token.lastgroup == "decimal" and expression.kind == "number":  # Decimal arithmetic would round.
            return f"{token[0]}e0"
        return token[0]

    try:
        # In brackets, a stray last word is an error and not an alias.
        parsed = pl.sql_expr(f"({_TOKEN.sub(rewrite, expression.sql)}\n)")
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        wanted = "a SQL predicate" if expression.kind == "predicate" else "a SQL expression"
        raise Refused(
            f"{expression.key} is not {wanted} ({cause}). Write one such as: {_EXAMPLES[expression.kind]}"
        ) from None
    if parsed.meta.has_multiple_outputs():
        raise Refused(f"{expression.key} must give one value for a record. Name each field that it uses.")
    return parsed
