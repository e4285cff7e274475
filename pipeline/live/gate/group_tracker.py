"""Which groups are open, which have closed, and who is in them."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from heapq import nsmallest
from typing import Any


@dataclass(slots=True)
class Group:
    opened_at: float
    rows: list[int] = field(default_factory=list)
    # Ready records, copies aside.
    ready: int = 0
    # Each identity seen, and whether a ready copy has been.
    seen: dict[str, bool] = field(default_factory=dict)
    late: int = 0


@dataclass
class Arrivals:
    """What became of some records, by row."""

    # Copies of a record that had already arrived ready. They count towards no limit.
    repeated: list[int] = field(default_factory=list)
    # Those among them whose group had closed, and the other records whose group had.
    late_copies: list[int] = field(default_factory=list)
    late: list[int] = field(default_factory=list)
    # The rows of groups that were open when a copy arrived.
    with_copies: set[int] = field(default_factory=set)


class GroupTracker:
    def __init__(self, size: int, max_wait_seconds: float, max_wait_records: int, remembered_groups: int) -> None:
        self.size, self.max_wait_seconds, self.max_wait_records = size, max_wait_seconds, max_wait_records
        self.remembered_groups = remembered_groups
        self.open: OrderedDict[str, Group] = OrderedDict()
        self.closed: OrderedDict[str, Group] = OrderedDict()
        # The rows of each closed group that is neither handed over nor rejected, oldest first.
        self.queue: list[list[int]] = []
        self.timed_out = 0
        self.has_loners = False

    def _close(self, key: str) -> None:
        self.closed[key] = group = self.open.pop(key)
        self.queue.append(group.rows)
        if len(self.closed) > self.remembered_groups:
            self.closed.popitem(last=False)

    def _arrive_late(self, row: int, group: Group, identity: str | None, ready: bool, arrivals: Arrivals) -> None:
        if identity is not None and group.seen.get(identity):
            arrivals.repeated.append(row)
            arrivals.late_copies.append(row)
            return
        arrivals.late.append(row)
        group.late += ready
        if identity is not None and group.late <= self.size:
            group.seen[identity] = ready
        if group.late == self.size and ready:
            warnings.warn(
                "A whole group of records arrived after its group had closed, and won't train. If a task is sampled "
                "more than once, give each sampling its own step or group_id.",
                stacklevel=6,
            )

    def add(
        self, records: Iterable[tuple[int, str, str | None, bool, bool]], time_of: Callable[[int], float]
    ) -> Arrivals:
        """Each record is its row, its group's key, its identity, whether it is ready, and whether it stands alone."""
        arrivals, deadline = Arrivals(), self.last_row_to_wait_for()
        for row, key, identity, ready, alone in records:
            if row > deadline:
                self.close_overdue(time_of(row), row)
                deadline = self.last_row_to_wait_for() if self.open else row + self.max_wait_records
            if alone:
                key, self.has_loners = f"{key} {identity or row}", True
            if (group := self.open.get(key)) is None:
                if (group := self.closed.get(key)) is not None:
                    self._arrive_late(row, group, identity, ready, arrivals)
                    continue
                group = self.open[key] = Group(time_of(row))
            group.rows.append(row)
            if identity is not None:
                if (was_ready := group.seen.get(identity)) is not None:
                    arrivals.with_copies.update(group.rows)
                    if was_ready:
                        arrivals.repeated.append(row)
                        continue
                group.seen[identity] = ready
            group.ready += ready
            if group.ready == self.size or (alone and ready):
                self._close(key)
        return arrivals

    def _oldest(self) -> Group | None:
        return next(iter(self.open.values()), None)

    def last_row_to_wait_for(self) -> int:
        return oldest.rows[0] + self.max_wait_records if (oldest := self._oldest()) else 0

    def last_moment_to_wait_for(self, now: float) -> float:
        return (oldest.opened_at if (oldest := self._oldest()) else now) + self.max_wait_seconds

    def close_overdue(self, now: float, row: int) -> None:
        while self.open and (row > self.last_row_to_wait_for() or now >= self.last_moment_to_wait_for(now)):
            self._close(next(iter(self.open)))
            self.timed_out += 1

    def close_all(self) -> None:
        """In the order of their last records, as the batch job has them."""
        for key in sorted(self.open, key=lambda key: self.open[key].rows[-1]):
            self._close(key)

    def fewest_records_to_close(self, groups: int) -> int:
        """A lower bound. Until a record has come that stands alone, none is expected."""
        if self.has_loners or len(self.open) > 4096:  # Looking would cost more than it saves.
            return groups
        missing = nsmallest(groups, (self.size - group.ready for group in self.open.values()))
        return sum(missing) + (groups - len(missing)) * self.size

    def state(self, now: float) -> dict[str, Any]:
        def listed(groups: dict[str, Group]) -> list[Any]:
            return [(key, now - g.opened_at, g.rows, g.ready, g.seen, g.late) for key, g in groups.items()]

        return {
            "open": listed(self.open),
            "closed": listed(self.closed),
            "queue": self.queue,
            "timed_out": self.timed_out,
        }

    def restore(self, state: dict[str, Any], now: float) -> None:
        for groups, listed in ((self.open, state["open"]), (self.closed, state["closed"])):
            for key, age, rows, ready, seen, late in listed:
                groups[key] = Group(now - age, rows, ready, seen, late)
        self.queue, self.timed_out = state["queue"], state["timed_out"]
