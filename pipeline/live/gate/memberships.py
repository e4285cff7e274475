"""From screened records to the plain values by which a `GroupTracker` places them."""

from typing import Any

import polars as pl

from pipeline.config.policy import Policy
from pipeline.live.gate.group_tracker import GroupKey, Memberships, Readiness, digests
from pipeline.sources.field_types import column_as_text
from pipeline.stages import groups
from pipeline.vocabulary import COUNT_FIELDS, IDENTITY

_READINESS: dict[str | None, Readiness] = {
    "invalid": "invalid",
    "pending": "pending",
    "error": "failed",
    "ungraded": "failed",
    "discarded": "failed",
}


def key_fields(policy: Policy) -> tuple[str, ...]:
    """The name of each value in a `GroupKey`: every field that can be part of a group's key."""
    return policy.groups.by or (*groups.DEFAULT_KEY, "token_budget", "model", "policy_step")


def _values(records: pl.DataFrame, name: str) -> list[Any]:
    """A column as counts or as text, so that a value is the same whatever else came in its call."""
    if name not in records or not records[name].count():
        return [None] * records.height
    column = records[name]
    if name not in COUNT_FIELDS and column.dtype != pl.String:
        column = records.select(column_as_text(name, column.dtype)).to_series()
    return column.to_list()


def _keys(records: pl.DataFrame, policy: Policy) -> list[GroupKey]:
    shared = records.select(pl.col("row").alias("@row"), **groups.group_fields(records, policy))
    columns = [_values(shared, name) for name in key_fields(policy)]
    if policy.groups.by is not None:  # In a kept field, empty text may have come as no value at all.
        columns = [[None if value == "" else value for value in column] for column in columns]
    return list(zip(*columns, strict=True))


def _identities(columns: dict[str, list[Any]], policy: Policy) -> list[bytes | None]:
    ids = columns["trajectory_id"]
    if policy.input.on_conflict == "keep_all":
        return [None] * len(ids)
    identities = digests(zip(*(columns[name] for name in IDENTITY), strict=True))
    return [None if own_id is None else identity for own_id, identity in zip(ids, identities, strict=True)]


def memberships(screened: pl.DataFrame, policy: Policy) -> Memberships:
    """What places each of these records. They must have every field of `groups.by`."""
    columns = {name: _values(screened, name) for name in IDENTITY}
    readiness = [_READINESS.get(decision, "ready") for decision in screened["decision"].to_list()]
    identities = _identities(columns, policy)
    if "invalid" in readiness:  # As in the job, such a record is nobody's copy.
        identities = [None if state == "invalid" else each for state, each in zip(readiness, identities, strict=True)]
    has_no_group_id = [group_id is None for group_id in columns["group_id"]]
    return Memberships(
        rows=screened["row"].to_list(),
        keys=_keys(screened, policy),
        identities=identities,
        readiness=readiness,
        stands_alone=screened.with_columns(decision=groups.is_ungrouped(screened, policy))["decision"].to_list(),
        may_reopen=[lacks_id and step is None for lacks_id, step in zip(has_no_group_id, columns["step"], strict=True)],
    )
