"""What a record takes from the dataset row that it was sampled for."""

from collections.abc import Collection, Mapping

import xxhash

from pipeline.config.policy import Policy
from pipeline.vocabulary import FIELDS, Record

# The only standard fields that a dataset gives. A column named `reward` or `step` says nothing about a rollout.
_TASK_FIELDS = frozenset({"task_id", "environment"})


def named_columns(policy: Policy) -> set[str]:
    """The columns that the policy's settings name, whole or as the start of a dotted path."""
    paths = [*policy.kept_fields, *(path for path in policy.input.columns.values() if path)]
    return {*paths, *(path.partition(".")[0] for path in paths)}


def columns_to_copy(columns: Collection[str], policy: Policy) -> list[str]:
    """The dataset's columns that the policy can see: those that it names, or all of them if it has measures."""
    named = named_columns(policy)
    return [
        column
        for column in columns
        if column in _TASK_FIELDS or (column not in FIELDS and (column in named or bool(policy.measures)))
    ]


def task_fields(row: Mapping[str, object], columns: list[str], prompt: object) -> Record:
    """These columns of a row. Without a `task_id`, the task is named by a digest of its prompt, if that is given."""
    fields: Record = {column: row.get(column) for column in columns}
    for name in _TASK_FIELDS.intersection(fields):
        # Some datasets keep a whole configuration under `environment`, which is no name.
        if isinstance(fields[name], Mapping | list):
            del fields[name]
    if fields.get("task_id") is None and prompt is not None:
        fields["task_id"] = xxhash.xxh3_64_hexdigest(ascii(prompt).encode())
    return fields


def describe_error(source: str, error: BaseException) -> str:
    """A record's `error`, for an exception from a tool, a reward function or an agent loop."""
    return f"{source} raised {type(error).__name__}: {error}"
