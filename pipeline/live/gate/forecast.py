"""When a gate has to read the records that it has taken.

The stages cost about as much for one record as for a thousand. So records lie unread until a batch could be complete
or the limit could trip. A glance at a few raw values tells when that is. It errs towards early, and decides nothing.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import repeat
from math import isfinite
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
        self._request = replace(request, paths={name: request.paths[name] for name in wanted if name in request.paths})
        self._grade_is_reward = policy.reward.formula is None and not policy.reward.weights
        self._needs_ids = policy.groups.by is None and policy.groups.size != 1
        self._group_size = 1
        self._empty_places: dict[GroupKey, int] = {}
        self._groups = self._failures = self._records = self._deadline = 0.0

    def expire(self) -> None:
        """Make the next call due, whatever it brings."""
        self._records = 0

    def restart(self, groups: GroupTracker, to_close: float, margin: Margin, next_row: int, now: float) -> None:
        """Count down afresh. Something can happen once `to_close` more groups have closed, or `margin` is used up."""
        self._groups = to_close
        self._failures = margin.failures
        self._records = min(margin.records, groups.last_row_to_wait_for(next_row) - next_row + 2)
        self._deadline = groups.deadline(now)
        self._group_size = groups.size
        self._empty_places = {}
        for group in groups.open.values():
            ids = tuple(group.key[position] for position in self._positions)
            self._empty_places[ids] = min(groups.size - group.filled, self._empty_places.get(ids, groups.size))

    def is_due_after(self, records: Submitted, now: float) -> bool:
        """Count these records, and say whether the gate must now read."""
        count = len(records)
        self._records -= count
        if self._records <= 0 or now >= self._deadline or count >= _WORTH_READING:
            return True
        try:
            columns = self._glance(records)
            self._failures -= sum(
                map(
                    self._may_fail,
                    columns.get("termination_reason", [None] * count),
                    columns.get("reward", repeat(None)),
                )
            )
            id_columns = [columns.get(name) or [None] * count for name in self._id_columns]
            self._groups -= sum(map(self._may_close_a_group, zip(*id_columns, strict=True))) if id_columns else count
        except Exception:  # Something is odd about a record, and reading will say what.
            return True
        return min(self._groups, self._failures, self._records) <= 0

    def _glance(self, records: Submitted) -> dict[str, list[Any]]:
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

    def _may_close_a_group(self, raw_ids: Iterable[Any]) -> bool:
        ids: list[str | None] = []
        for value in raw_ids:
            if value is not None and type(value) is not str:
                value = plain(value)
                if type(value) is not int:  # Only reading can tell its text.
                    return True
                value = str(value)
            ids.append(value or None)
        if self._needs_ids and not any(ids):
            self.expire()
        key = tuple(ids)
        self._empty_places[key] = self._empty_places.get(key, self._group_size) - 1
        return self._empty_places[key] <= 0
