"""The gate itself: records in, complete batches out."""

import os
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import astuple
from itertools import chain, groupby, repeat
from pathlib import Path
from typing import Any, Literal

import msgspec
import polars as pl

from pipeline.config.policy import Policy
from pipeline.errors import FailureLimitExceeded, Refused
from pipeline.live.gate.failure_tracker import FailureState, FailureTracker
from pipeline.live.gate.group_tracker import GroupTracker
from pipeline.live.gate.held_records import HeldRecords
from pipeline.live.gate.payloads import Given, Payloads, decode_table, encode_table, own_copy
from pipeline.live.gate.spool import Spool
from pipeline.sources.json.text import parse
from pipeline.sources.memory import read_records
from pipeline.sources.request import request_for
from pipeline.stages.decide import decisions_table
from pipeline.stages.endings import UNUSABLE, too_many_unusable
from pipeline.stages.groups import group_key
from pipeline.stages.validation import validate
from pipeline.storage.atomic import flush, written_aside
from pipeline.trainers.batch import Batch
from pipeline.values import as_json
from pipeline.vocabulary import ADDED_COLUMNS, DECISIONS

STATE_VERSION = 1
# Early in a stream, two bad records are not yet a rate.
_FEWEST_FOR_A_RATE = 1000


def _group_size(policy: Policy) -> int:
    for setting, value in (
        ("batch.shuffle_seed", policy.batch.shuffle_seed),
        ("input.order_by", policy.input.order_by),
    ):
        if value is not None:
            raise Refused(f"{setting} needs all the input at once, which a Gate never has. Leave it unset.")
    if policy.groups.size is None:
        raise Refused('A Gate needs groups.size to know when a group is complete, as in Policy(groups={"size": 8}).')
    return policy.groups.size


class Gate:
    """Applies a policy to records as they arrive. Safe across threads.

    A group closes when `groups.size` ready records have arrived, or when it has waited `max_wait_seconds` or for
    `max_wait_records` further records. The last `remembered_groups` closed groups are kept in mind, so that late and
    repeated records can be told. With `spool`, decisions are also written to that run folder.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        max_wait_seconds: float = 3600,
        max_wait_records: int = 100_000,
        remembered_groups: int = 10_000,
        spool: str | os.PathLike[str] | None = None,
    ) -> None:
        self.policy = policy = Policy.from_config(Policy.model_validate(policy).model_dump())
        self._bounds: dict[str, Any] = {
            "max_wait_seconds": max_wait_seconds,
            "max_wait_records": max_wait_records,
            "remembered_groups": remembered_groups,
        }
        for name, bound in self._bounds.items():
            if not (isinstance(bound, int | float) and bound >= 0):
                raise Refused(f"{name}={bound} must be a number, 0 or more. math.inf is no bound.")
        self._roster = GroupTracker(_group_size(policy), **self._bounds)
        self._ledger, self._payloads, self._watch = (
            HeldRecords(policy),
            Payloads(),
            FailureTracker(policy.failure_limit, FailureState()),
        )
        self._request, self._lock = request_for([policy]), threading.Lock()
        self._counts = Counter[str]()
        self._outbox: list[Batch] = []
        self._complaint: Refused | None = None
        # The stages cost about as much for one record as for a thousand. So records lie unread until so many have
        # come, or so much time has passed, that a batch could be complete or the limit could trip.
        self._unread: list[tuple[float, Given]] = []
        self._records_until_due, self._due_at = 0.0, 0.0
        self._spool = None if spool is None else Spool(spool, policy)
        if self._spool:
            self._finalise(self._ledger.outsiders([], [], []))
            self._write_spool()

    def submit(self, records: Any) -> list[Batch]:
        """Take a table or a list of dicts, and return the batches that are now complete. An empty list polls.

        Raises `FailureLimitExceeded` once the limit has tripped, and `Refused` for records that would stop the batch
        job. Either way the records have been taken, and after `Refused` no batch is lost.
        """
        given = own_copy(records)
        with self._lock:
            now = time.monotonic()
            if len(given):
                self._unread.append((now, given))
            self._records_until_due -= len(given)
            if self._records_until_due > 0 and now < self._due_at and len(given):
                return []
            return self._advance(final=False)

    def flush(self) -> list[Batch]:
        """Close every open group and return the remaining batches. The gate can go on afterwards."""
        with self._lock:
            return self._advance(final=True)

    def set_step(self, step: int) -> None:
        """The trainer's step, against which `staleness.max_lag` is checked when a batch is handed over."""
        with self._lock:
            self._ledger.set_step(int(step))

    def metrics(self) -> dict[str, float]:
        """Counts since the start. `records` is the sum of the decisions' counts and `held`."""
        with self._lock:
            self._read()
            roster = self._roster
            counted, failures = self._watch.counted, self._watch.failures
            return {name: self._counts[name] for name in ("records", *DECISIONS, "late", "repeated")} | {
                "held": self._ledger.held.height,
                "groups": self._ledger.groups_admitted,
                "batches": self._ledger.batches,
                "open_groups": len(roster.open),
                "queued_groups": len(roster.queue),
                "timed_out_groups": roster.timed_out,
                "counted": counted,
                "failures": failures,
                "failure_rate": failures / max(counted, 1),
                "tripped_runs": len(self._watch.trips),
            }

    def _read(self) -> None:
        """Take in the unread records: place them in groups, and count their failures."""
        if not self._unread:
            return
        times: list[float] = []
        raw, first = [], self._counts["records"] + 1
        for is_list, calls in groupby(self._unread, key=lambda call: isinstance(call[1], list)):
            moments, parts = zip(*calls, strict=True)
            times += chain.from_iterable(map(repeat, moments, map(len, parts)))
            for given in [list(chain.from_iterable(parts))] if is_list else parts:
                raw.append(read_records(given, self._request, first))
                self._payloads.add(range(first, first + len(given)), given)
                first += len(given)
        screened = self._ledger.add(validate(raw))
        start = self._counts["records"] + 1
        self._unread, self._records_until_due, self._counts["records"] = [], 0, first - 1
        arrivals = self._roster.add(self._ledger.places(screened), lambda row: times[row - start])
        self._counts.update(late=len(arrivals.late), repeated=len(arrivals.repeated))
        self._watch.add(screened.filter(~pl.col("row").is_in(arrivals.repeated)) if arrivals.repeated else screened)
        self._look_for_bad_input(screened, arrivals.with_copies)
        invalid = screened.filter(decision="invalid")["row"].to_list() if "detail" in screened else []
        if invalid or arrivals.late or arrivals.late_copies:
            self._finalise(self._ledger.outsiders(invalid, arrivals.late, arrivals.late_copies))

    def _look_for_bad_input(self, screened: pl.DataFrame, with_copies: set[int]) -> None:
        new = screened.select(UNUSABLE.sum()).item()
        self._counts["unusable"] += new
        count, total, reading = self._counts["unusable"], self._counts["records"], self.policy.input
        allowed = max(
            1, reading.max_invalid_rate * total, min(reading.max_invalid_rate * _FEWEST_FOR_A_RATE, total / 2)
        )
        if new and count > allowed:
            self._complaint = too_many_unusable(count, total, screened, reading)
        if with_copies and reading.on_conflict == "refuse":
            try:
                self._ledger.refuse_conflicts(with_copies)
            except Refused as conflict:
                self._complaint = conflict

    def _finalise(self, decided: pl.DataFrame) -> None:
        admitted = decided.drop_nulls("batch_id")
        if admitted.height:
            added = admitted.select(ADDED_COLUMNS)
            payload = self._payloads.table(admitted["row"].to_list())
            rows, offset = payload.hstack(added) if payload.width else added, 0
            for length, batch_id in rows["batch_id"].rle().struct.unnest().iter_rows():
                self._outbox.append(Batch(batch_id, rows.slice(offset, length), self.policy.input.columns))
                offset += length
        self._counts.update(dict(decided["decision"].value_counts().iter_rows()))
        self._payloads.drop(decided["row"].to_list())
        self._ledger.release(decided["row"])
        if self._spool:
            self._spool.add(decisions_table(self._ledger.padded(decided), self.policy))

    def _write_spool(self) -> None:
        if self._spool:
            held, names = self._ledger.held, []
            with suppress(Refused):
                names = list(group_key(held, self.policy))
            self._spool.write(
                held["row"][0] if held.height else float("inf"), self._watch.trips, self._watch.stopped, names
            )

    def _groups_wanted(self) -> int:
        """How many more groups must close before a batch can be complete."""
        return 1 if self.policy.batch.max_tokens else self.policy.batch.size - len(self._roster.queue)

    def _advance(self, *, final: bool) -> list[Batch]:
        self._read()
        roster, watch, now = self._roster, self._watch, time.monotonic()
        self._records_until_due = 0
        if complaint := self._complaint:
            self._complaint = None
            raise complaint
        if final:
            watch.end()
        if final or watch.stopped:
            roster.close_all()
        roster.close_overdue(now, self._counts["records"])
        if roster.queue and (final or watch.stopped or self.policy.batch.max_tokens or self._groups_wanted() <= 0):
            decided, waiting = self._ledger.judge(roster.queue, watch.trips, final=final, tripped=watch.stopped)
            roster.queue = [roster.queue[number] for number in waiting]
            self._finalise(decided)
        if self._spool and (final or watch.stopped or self._spool.is_due()):
            self._write_spool()
        if watch.stopped:
            raise FailureLimitExceeded(f"The failure limit is exceeded. {watch.trips[0].describe()}")
        wanted, waited = (
            self._groups_wanted(),
            roster.last_row_to_wait_for() or self._counts["records"] + roster.max_wait_records,
        )
        to_fill = roster.fewest_records_to_close(wanted)
        self._records_until_due = min(to_fill, *astuple(watch.margin()), waited - self._counts["records"])
        self._due_at = roster.last_moment_to_wait_for(now)
        batches, self._outbox = self._outbox, []
        return batches

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that the gate knows and holds to one file, which appears whole or not at all."""
        with self._lock:
            self._read()
            self._write_spool()
            ledger = self._ledger
            state = {
                "format_version": STATE_VERSION,
                "policy": ledger.policy.model_dump(mode="json"),
                "bounds": self._bounds,
                "counts": self._counts,
                "numbers": [ledger.groups_judged, ledger.groups_admitted, ledger.batches],
                "held": encode_table(ledger.held),
                "outbox": [(batch.batch_id, encode_table(batch.records)) for batch in self._outbox],
                "payloads": self._payloads.state(),
                "roster": self._roster.state(time.monotonic()),
                "watch": msgspec.to_builtins(self._watch.state()),
                "spool": self._spool and self._spool.state(),
            }
            with written_aside(Path(path)) as aside:
                aside.write_bytes(as_json(state).encode())
                flush(aside)

    @classmethod
    def restore(
        cls, path: str | os.PathLike[str], *, spool: str | os.PathLike[str] | Literal[False] | None = None
    ) -> "Gate":
        """The gate as it was saved. Its spool goes back to then too; `spool` is where it now is, or False."""
        try:
            state = parse(Path(path).read_bytes())
            if state["format_version"] > STATE_VERSION:
                raise Refused(f"{path} is from a newer Admit, with format {state['format_version']}. Upgrade Admit.")
            gate = cls(Policy(**state["policy"]), **state["bounds"])
            ledger, columns = gate._ledger, gate.policy.input.columns
            gate._counts.update(state["counts"])
            ledger.held = decode_table(state["held"])
            ledger.groups_judged, ledger.groups_admitted, ledger.batches = state["numbers"]
            gate._outbox = [Batch(batch_id, decode_table(table), columns) for batch_id, table in state["outbox"]]
            gate._payloads.restore(state["payloads"])
            gate._roster.restore(state["roster"], time.monotonic())
            gate._watch = FailureTracker(gate.policy.failure_limit, msgspec.convert(state["watch"], FailureState))
        except Refused:
            raise
        except (ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
            raise Refused(f"{path} is damaged or is not a gate's state ({error!r}). Restore an earlier one.") from None
        if state["spool"] and spool is not False:
            gate._spool = Spool(spool or state["spool"]["path"], gate.policy, state["spool"])
        return gate
