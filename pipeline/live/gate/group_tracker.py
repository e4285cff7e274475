"""Which groups are open, which have closed, and which records belong to each."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from msgspec import Struct, json, structs
from xxhash import xxh3_64_digest

from pipeline.live.gate.options import Options

# A record's value in each group field.
GroupKey = tuple[str | int | None, ...]
# `failed` is a failure or a discarded record. A retry is worth waiting for after that, and after an `invalid` one.
Readiness = Literal["pending", "invalid", "failed", "ready"]

_DIGEST_BYTES = 8


def digests(values: Iterable[GroupKey]) -> Iterator[bytes]:
    """A short stand-in for each group key or identity, the same in every process and release."""
    return map(xxh3_64_digest, map(json.encode, values))


class OpenGroup(Struct):
    """A group that waits for records."""

    key: GroupKey
    # On the monotonic clock. In a saved state, the moment of saving is 0.
    opened_at: float
    rows: list[int] = []
    # The places that are filled, and those that failed records have left open.
    filled: int = 0
    retries: int = 0
    # The readiest copy of each identity so far.
    seen: dict[bytes, Readiness] = {}
    # Those of `rows` that were decided on arrival.
    invalid: list[int] = []

    def held_rows(self) -> list[int]:
        """The rows that wait for the group's decision."""
        return [row for row in self.rows if row not in self.invalid] if self.invalid else self.rows


class ClosedGroup(Struct, array_like=True, omit_defaults=True):
    """What is remembered of a closed group. Every save writes thousands of these, so they are small."""

    key_digest: bytes
    # The identities of its ready records, end to end.
    identities: bytes = b""
    # The places that were still empty when it closed, and the ready records that came after that.
    unfilled: int = 0
    late: int = 0

    def each_identity(self) -> list[bytes]:
        """`identities`, one by one."""
        starts = range(0, len(self.identities), _DIGEST_BYTES)
        return [self.identities[start : start + _DIGEST_BYTES] for start in starts]


class GroupState(Struct):
    """A `GroupTracker`, as it is saved."""

    open: list[OpenGroup] = []
    closed: list[ClosedGroup] = []
    queue: list[list[int]] = []
    timed_out: int = 0


@dataclass(frozen=True)
class Memberships:
    """What places some records in their groups. Each list has one entry a record."""

    rows: list[int]
    keys: list[GroupKey]
    # Equal for copies of one trajectory. None for a record that can have no copy.
    identities: list[bytes | None]
    readiness: list[Readiness]
    # Whether it names no task or group.
    stands_alone: list[bool]
    # Whether it has neither step nor group_id, so that only counting tells one sampling of its task from the next.
    may_reopen: list[bool]


@dataclass
class Placement:
    """The rows of those new records that didn't simply join an open group."""

    # Copies of a record that had already arrived ready. They count towards no limit.
    repeated: list[int] = field(default_factory=list)
    # Those among them whose group had closed, and the other records whose group had.
    late_copies: list[int] = field(default_factory=list)
    late: list[int] = field(default_factory=list)
    # All rows of the groups that were open when a copy arrived.
    with_copies: set[int] = field(default_factory=set)
    # Whether some closed group has now had as many late records as a whole group has.
    whole_group_was_late: bool = False


class GroupTracker:
    """Places records in groups, and closes each group when it is full or has waited too long."""

    def __init__(self, size: int, options: Options, state: GroupState, now: float) -> None:
        self.size = size
        self._options = options
        # Oldest first.
        self.open = OrderedDict(
            (group.key, structs.replace(group, opened_at=now + group.opened_at)) for group in state.open
        )
        # The rows of each closed group that is neither handed over nor rejected, oldest first.
        self.queue = state.queue
        self.timed_out = state.timed_out
        self._closed = deque(state.closed)
        self._last_closed = {group.key_digest: group for group in state.closed}
        self._closed_identities = set(chain.from_iterable(group.each_identity() for group in state.closed))

    def state(self, now: float) -> GroupState:
        """All that a new tracker needs to go on from here."""
        waiting = [structs.replace(group, opened_at=group.opened_at - now) for group in self.open.values()]
        return GroupState(waiting, list(self._closed), self.queue, self.timed_out)

    def add(self, new: Memberships, time_of: Callable[[int], float]) -> Placement:
        """Place records in their order of arrival. `time_of` gives the moment at which a row was submitted."""
        placement = Placement()
        last_row = self.last_row_to_wait_for(new.rows[0]) if new.rows else 0
        columns = (new.rows, new.keys, new.identities, new.readiness, new.stands_alone, new.may_reopen)
        for row, key, identity, readiness, stands_alone, may_reopen in zip(*columns, strict=True):
            if row > last_row:
                self.close_overdue(time_of(row), row)
                last_row = self.last_row_to_wait_for(row)
            if identity in self._closed_identities:
                placement.repeated.append(row)
                placement.late_copies.append(row)
                continue
            if stands_alone:
                key = (*key, row if identity is None else identity.hex())
            group = self.open.get(key)
            if group is None:
                closed = self._last_closed.get(next(digests([key])))
                if closed is not None and not (may_reopen and closed.late >= closed.unfilled):
                    self._add_late(closed, row, identity, readiness, placement)
                    continue
                group = OpenGroup(key, time_of(row))
                self.open[key] = group
            group.rows.append(row)
            if readiness == "invalid":
                group.invalid.append(row)
            if identity is not None:
                if identity in group.seen and self._is_repeat(group, identity, readiness, placement):
                    placement.repeated.append(row)
                    continue
                group.seen[identity] = readiness
            if readiness in ("failed", "invalid") and group.retries < self._options.retries and not stands_alone:
                group.retries += 1
            elif readiness != "pending":
                group.filled += 1
                if identity is not None:
                    group.seen[identity] = "ready"
                if group.filled == self.size or stands_alone:
                    self._close(group)
        return placement

    @staticmethod
    def _is_repeat(group: OpenGroup, identity: bytes, readiness: Readiness, placement: Placement) -> bool:
        """Whether a copy adds nothing. It does add to a pending record, and as the sound retry of a failed one."""
        placement.with_copies.update(group.held_rows())
        earlier = group.seen[identity]
        return earlier == "ready" or (earlier == "failed" and readiness != "ready")

    def _add_late(
        self, group: ClosedGroup, row: int, identity: bytes | None, readiness: Readiness, placement: Placement
    ) -> None:
        placement.late.append(row)
        if readiness == "pending":
            return
        group.late += 1
        if identity is not None and group.late <= self.size:
            group.identities += identity
            self._closed_identities.add(identity)
        if group.late == self.size:
            placement.whole_group_was_late = True

    def _close(self, group: OpenGroup) -> None:
        del self.open[group.key]
        if group.held_rows():
            self.queue.append(group.held_rows())
        identities = [identity for identity, readiness in group.seen.items() if readiness != "pending"]
        closed = ClosedGroup(next(digests([group.key])), b"".join(identities), self.size - group.filled)
        self._closed.append(closed)
        self._last_closed[closed.key_digest] = closed
        self._closed_identities.update(identities)
        if len(self._closed) > self._options.remembered_groups:
            forgotten = self._closed.popleft()
            self._closed_identities.difference_update(forgotten.each_identity())
            if self._last_closed.get(forgotten.key_digest) is forgotten:
                del self._last_closed[forgotten.key_digest]

    def _oldest(self) -> OpenGroup | None:
        return next(iter(self.open.values()), None)

    def last_row_to_wait_for(self, next_row: int) -> float:
        """The last row that can arrive with no group overdue."""
        oldest = self._oldest()
        return (oldest.rows[0] if oldest else next_row) + self._options.max_wait_records

    def deadline(self, now: float) -> float:
        """The first moment at which a group can be overdue."""
        oldest = self._oldest()
        return (oldest.opened_at if oldest else now) + self._options.max_wait_seconds

    def close_overdue(self, now: float, row: int) -> None:
        """Close the groups that have waited too long by this moment, or by the arrival of this row."""
        while self.open and (row > self.last_row_to_wait_for(row) or now >= self.deadline(now)):
            self._close(next(iter(self.open.values())))
            self.timed_out += 1

    def close_all(self) -> None:
        """Close every open group, in the order of their last records, as the batch job has them."""
        for group in sorted(self.open.values(), key=lambda group: group.rows[-1]):
            self._close(group)

    def places_for_retries(self, group: OpenGroup) -> int:
        """How many of a group's empty places were left by failed records."""
        return min(group.retries, self.size - group.filled)
