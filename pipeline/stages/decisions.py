"""The `decision` column while the stages fill it in. It is null until some rule decides."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from pipeline.stages.rules import DECISIONS

# A decision's code is its place in the order of the rules.
DECISION = pl.Enum(DECISIONS)
NO_DECISION = pl.lit(None, DECISION)
_CODES = {name: pl.lit(name, DECISION) for name in DECISIONS}


def first_that_applies(rules: Mapping[str, pl.Expr], earlier: pl.Expr | None = None) -> pl.Expr:
    """The `decision` column after these rules. Earlier decisions stand, and a rule that gives null doesn't apply."""
    earlier = pl.col("decision") if earlier is None else earlier
    chain: Any = pl.when(earlier.is_not_null()).then(earlier)
    for decision, applies in rules.items():
        chain = chain.when(applies).then(_CODES[decision])
    decided: pl.Expr = chain.alias("decision")
    return decided


def decided_as(*decisions: str) -> pl.Expr:
    """True where a record has one of these decisions, and false elsewhere."""
    return pl.any_horizontal(pl.col("decision").eq_missing(_CODES[decision]) for decision in decisions)


def got_past(decision: str) -> pl.Expr:
    """True where neither this rule nor an earlier one decided the record."""
    return (pl.col("decision").to_physical() > DECISIONS.index(decision)).fill_null(True)
