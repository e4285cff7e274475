"""The kinds of rule, by what each is shown: a record as read, a record under a policy, or a whole group."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from pipeline.config.policy import Policy
from pipeline.stages.trips import Trip
from pipeline.vocabulary import Record


@dataclass(frozen=True)
class Case:
    """One decided record and its circumstances, from which its rule says what would change the decision."""

    # Its row of `decisions`.
    record: Record
    policy: Policy
    trips: Sequence[Trip] = ()
    eligible_in_group: int = 0
    group_is_flat: bool = False


@dataclass(frozen=True)
class Rejection:
    """The records that a rule leaves out. Null in `applies` counts as false, so a rule says what null means."""

    applies: pl.Expr
    # For `decisions.detail`, where the rule has several causes.
    detail: pl.Expr | None = None


class Rule:
    """A decision, in words. One that is of none of the kinds below is made by a stage of its own."""

    decision: ClassVar[str]
    # Rules apply from the lowest to the highest.
    order: ClassVar[int]
    # Why a record got the decision, in a few words.
    meaning: ClassVar[str]
    # The setting that changes it: a `key=value` that admits such records, or else just the key.
    setting: ClassVar[str | None] = None

    def remedy(self, case: Case) -> str:
        """What would change this record's decision."""
        return self.setting or "No setting admits it."


class ReadingRule(Rule, ABC):
    """Sets a record aside as it is read, whatever the policy. Its order is below 100."""

    @abstractmethod
    def rejects(self, records: pl.DataFrame) -> pl.Expr | None:
        """True for the records that it leaves out, or None if it can leave none out."""


class RecordRule(Rule, ABC):
    """Judges one record at a time."""

    @abstractmethod
    def rejects(self, records: pl.DataFrame, policy: Policy) -> Rejection | None:
        """The records that it leaves out, or None if it is off. Raises `Refused` if it lacks a field that it needs."""


class EndingRule(RecordRule):
    """Judges how a record ended. The failure limit counts by these. Its order is from 100 to 199."""


class FlagRule(EndingRule):
    """An ending that a `train_on_*` flag, its `setting`, can include."""

    def remedy(self, case: Case) -> str:
        """A flag includes it."""
        return f"{self.setting} would include it, at a training reward of 0."


class FilterRule(RecordRule):
    """Leaves out a record that ended well enough to train. That is no failure. Its order is from 200 to 299."""


class GroupRule(Rule, ABC):
    """Rejects a whole group. Its order is from 400 to 499."""

    @abstractmethod
    def rejects(self, policy: Policy) -> pl.Expr | None:
        """True for the groups that it rejects, or None if it is off.

        A group's columns describe its eligible records: their number (`eligible`), their lowest and highest
        training reward (`low`, `high`), and whether they are `flat`.
        """
