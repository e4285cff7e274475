"""The terms of a reward: the components that go into it, and the penalties that come off it."""

from dataclasses import dataclass

from pipeline.config.policy import Policy
from pipeline.vocabulary import COMPONENT_COLUMN, PENALTY_COLUMN, Record


@dataclass(frozen=True)
class Term:
    """One component or penalty of one record."""

    name: str
    # Its column of `decisions`.
    column: str
    # None if the record lacks it. A penalty is a cost, so it is 0 or more.
    value: float | None
    # From `reward.weights`.
    weight: float | None = None

    @property
    def label(self) -> str:
        """Such as `component tests` or `penalty length`."""
        return term_label(self.column)


def term_label(column: str) -> str:
    """The column `penalty_length` as the words `penalty length`."""
    return column.replace("_", " ", 1)


def components_of(record: Record, policy: Policy) -> list[Term]:
    """The reward components that a setting uses, from a row of `decisions`."""
    weights = policy.reward.weights or {}
    columns = {name: COMPONENT_COLUMN + name for name in policy.component_names}
    return [
        Term(name, column, record[column], weights.get(name)) for name, column in columns.items() if column in record
    ]


def penalties_of(record: Record, policy: Policy) -> list[Term]:
    """Each penalty, from a row of `decisions`."""
    columns = {name: PENALTY_COLUMN + name for name in policy.penalty.names}
    return [Term(name, column, record[column]) for name, column in columns.items() if column in record]


def reward_terms(record: Record, policy: Policy) -> list[Term]:
    """A record's components, and then its penalties."""
    return [*components_of(record, policy), *penalties_of(record, policy)]
