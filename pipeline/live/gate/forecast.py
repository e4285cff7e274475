"""When a gate has to read the records that it has taken.

The stages cost about as much for one record as for a thousand. So records lie unread until a batch could be complete
or the limit could trip. A few raw values tell when that is. The forecast errs towards early, and decides nothing.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import inf, isfinite
from typing import Any

import polars as pl

from pipeline.config.policy import Policy
from pipeline.live.gate.copies import Submitted
from pipeline.live.gate.failure_tracker import Margin
from pipeline.live.gate.group_tracker import GroupKey, GroupTracker
from pipeline.live.gate.memberships import key_fields
from pipeline.sources import raw
from pipeline.sources.raw_dicts import extract
from pipeline.sources.request import Request
from pipeline.values import plain
from pipeline.vocabulary import COUNT_FIELDS, code_of, ending_of, kept_name

# So many records in one call are worth reading at once.
_WORTH_READING = 512


@dataclass(frozen=True)
class Distance:
    """Judging can wait until either so many more groups have closed, or groups with so many more tokens."""

    groups: float
    tokens: float = inf
    # The most tokens that each held row can count for, if `batch.max_tokens` is set.
    lengths: Mapping[int, float] = field(default_factory=dict)

    @property
    def is_covered(self) -> bool:
        """Whether judging can wait no longer."""
        return self.groups <= 0 or self.tokens <= 0


def _as_ids(raw_ids: Iterable[Any]) -> GroupKey | None:
    """Raw values as the text that reading will give them. None if only reading can tell."""
    ids: list[str | None] = []
    for value in raw_ids:
        if value is not None and type(value) is not str:
            value = plain(value)
            if type(value) is not int:
                return None
            value = str(value)
        ids.append(value or None)
    return tuple(ids)


def _length(written: Any, read: Any) -> float:
    """The most tokens that a record can count for."""
    if type(written) is int and (read is None or type(read) is int):
        return abs(written) + abs(read or 0)
    return inf


class Forecast:
    """Counts down, as records are submitted, to the first that could change what the gate returns or raises."""

    def __init__(self, policy: Policy, request: Request) -> None:
        self._policy = policy
        # Some of the group fields. Groups that share these are taken for one, which can only close sooner.
        names = [
            name
            for name in policy.groups.by or ("task_id", "group_id")
            if kept_name(name) in request.paths and name not in ("reward", *COUNT_FIELDS)
        ]
        self._positions = [key_fields(policy).index(name) for name in names]
        self._id_columns = [kept_name(name) for name in names]
        wanted = (*self._id_columns, "termination_reason", "reward")
        if policy.batch.max_tokens:
            wanted += ("output_tokens", "input_tokens")
        self._request = replace(request, paths={name: request.paths[name] for name in wanted if name in request.paths})
        self._grade_is_reward = policy.reward.formula is None and not policy.reward.weights
        self._needs_ids = policy.groups.by is None and policy.groups.size != 1
        self._group_size = 1
        self._empty_places: dict[GroupKey, int] = {}
        self._open_tokens: dict[GroupKey, float] = {}
        # Reading is due when any of these four counts reaches 0, or at the deadline.
        self._groups_left = 0.0
        self._tokens_left = 0.0
        self._failures_left = 0.0
        self._records_left = 0.0
        self._deadline = 0.0

    def expire(self) -> None:
        """Make the next call due, whatever it brings."""
        self._records_left = 0

    def restart(self, groups: GroupTracker, distance: Distance, margin: Margin, next_row: int, now: float) -> None:
        """Count down afresh. Something can happen once `distance` is covered, or `margin` is used up."""
        self._groups_left = distance.groups
        self._tokens_left = distance.tokens
        self._failures_left = margin.failures
        self._records_left = min(margin.records, groups.last_row_to_wait_for(next_row) - next_row + 2)
        self._deadline = groups.deadline(now)
        self._group_size = groups.size
        self._empty_places = {}
        self._open_tokens = {}
        for group in groups.open.values():
            ids = tuple(group.key[position] for position in self._positions)
            self._empty_places[ids] = min(groups.size - group.filled, self._empty_places.get(ids, groups.size))
            if distance.lengths:
                tokens = sum(distance.lengths[row] for row in group.held_rows())
                self._open_tokens[ids] = self._open_tokens.get(ids, 0) + tokens

    def is_due_after(self, records: Submitted, now: float) -> bool:
        """Count these records, and say whether the gate must now read."""
        count = len(records)
        self._records_left -= count
        if self._records_left <= 0 or now >= self._deadline or count >= _WORTH_READING:
            return True
        try:
            self._count(self._raw_values(records), count)
        except Exception:  # Something is odd about a record, and reading will say what.
            return True
        return min(self._groups_left, self._failures_left, self._records_left, self._tokens_left) <= 0

    def _count(self, columns: dict[str, list[Any]], count: int) -> None:
        def values(name: str) -> list[Any]:
            return columns.get(name) or [None] * count

        self._failures_left -= sum(map(self._may_fail, values("termination_reason"), values("reward")))
        raw_ids = zip(*map(values, self._id_columns), strict=True) if self._id_columns else [()] * count
        lengths = map(_length, values("output_tokens"), values("input_tokens"))
        for ids, length in zip(map(_as_ids, raw_ids), lengths, strict=True):
            self._place(ids, length)

    def _raw_values(self, records: Submitted) -> dict[str, list[Any]]:
        if isinstance(records, pl.DataFrame):
            return {name: column.to_list() for name, column in raw.from_table(records, self._request).items()}
        return extract(records, self._request)

    def _may_fail(self, reason: Any, reward: Any) -> bool:
        reading = self._policy.input
        reason = reading.default_reason if reason is None else reason
        if reading.ending_when:
            return True
        ending = (reading.endings.get(code_of(reason)) or ending_of(reason)) if isinstance(reason, str) else None
        if ending is None:  # It may be the unusable record that is one too many.
            self.expire()
        if ending == "done":
            return not (self._grade_is_reward and isinstance(reward, int | float) and isfinite(reward))
        return ending == "error"

    def _place(self, ids: GroupKey | None, length: float) -> None:
        """Count a record towards its group. One whose ids are unsure may close any group."""
        tokens = inf
        if ids is not None:
            if self._needs_ids and not any(ids):
                self.expire()
            self._empty_places[ids] = self._empty_places.get(ids, self._group_size) - 1
            tokens = self._open_tokens.get(ids, 0) + length
            self._open_tokens[ids] = tokens
            if self._empty_places[ids] > 0:
                return
        self._groups_left -= 1
        if self._policy.batch.max_tokens:
            self._tokens_left -= tokens
