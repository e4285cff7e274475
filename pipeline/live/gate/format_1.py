"""Reading the gate states that Admit 0.1 wrote."""

from base64 import b64decode
from typing import Any

import msgspec
import polars as pl

from pipeline.config.policy import Policy
from pipeline.live.gate.copies import Submitted
from pipeline.live.gate.failure_tracker import Failure, FailureState, History, TripRecord
from pipeline.live.gate.group_tracker import ClosedGroup, GroupKey, GroupState, OpenGroup, Readiness, digests
from pipeline.live.gate.held_records import HeldState
from pipeline.live.gate.memberships import key_fields
from pipeline.live.gate.options import Options, rejection_bound
from pipeline.live.gate.payloads import PayloadState
from pipeline.live.gate.problems import Problems
from pipeline.live.gate.saved_values import decode_table, encode_table, save_records
from pipeline.live.gate.spool import SpoolState
from pipeline.live.gate.state import Counts, GateState, SavedBatch, saved_options
from pipeline.runs.format_1 import missing_columns
from pipeline.runs.manifest import from_dict
from pipeline.sources.memory import read_records
from pipeline.sources.request import request_for
from pipeline.stages.failure_limit import Scope, shortest_run
from pipeline.stages.rules import DECISIONS
from pipeline.stages.trips import Trip
from pipeline.vocabulary import COUNT_FIELDS, HAS_TOKENS, IDENTITY, TOKEN_FAULT

_Fields = dict[str, str | int]


def from_format_1(stored: Any) -> GateState:
    """The state that a parsed format-1 file stands for."""
    policy = Policy.from_config(stored["policy"])
    options = Options(**stored["bounds"], retries=0, max_rejected_groups=rejection_bound("auto", policy))
    records = stored["payloads"]["records"]
    payloads = records if isinstance(records, list) else _table(records)
    held = _with_token_checks(_table(stored["held"]), payloads, policy)
    counts = stored["counts"]
    return GateState(
        policy=stored["policy"],
        options=saved_options(options),
        counts=Counts(
            decisions={name: counts[name] for name in DECISIONS if name in counts},
            **{name: counts.get(name, 0) for name in ("records", "late", "repeated")},
        ),
        problems=Problems(unusable=counts.get("unusable", 0)),
        held=HeldState(encode_table(held), *stored["numbers"]),
        payloads=PayloadState(stored["payloads"]["rows"], save_records(payloads)),
        groups=_groups(stored["roster"], held, policy),
        failures=_failures(stored["watch"], policy),
        batches=[SavedBatch(batch_id, save_records(_table(table))) for batch_id, table in stored["outbox"]],
        spool=stored["spool"] and _spool(stored["spool"], *stored["numbers"][1:]),
    )


def _table(text: str) -> pl.DataFrame:
    return decode_table(b64decode(text))


def _with_token_checks(held: pl.DataFrame, payloads: Submitted, policy: Policy) -> pl.DataFrame:
    """Without these, a held record would seem to have no tokens, unlike a later one of its group."""
    read = read_records(payloads, request_for([policy]))
    return held.with_columns(read[name] for name in (HAS_TOKENS, TOKEN_FAULT) if name in read)


def _parse_fields(text: str) -> tuple[_Fields, str]:
    """Named values that were written end to end as `name:bytes:value`, and what follows them after a space."""
    fields: _Fields = {}
    rest = text.encode()
    while rest and not rest.startswith(b" "):
        name, length, rest = rest.split(b":", 2)
        value = rest[: int(length)].decode()
        rest = rest[int(length) :]
        fields[name.decode()] = int(value) if name.decode() in COUNT_FIELDS else value
    return fields, rest[1:].decode()


def _identity(shared: _Fields, own: str) -> bytes:
    fields = shared | _parse_fields(own)[0]
    return next(digests([tuple(map(fields.get, IDENTITY))]))


def _key(text: str, model: str | None, policy: Policy) -> GroupKey:
    """A group's key. The model was no part of it then."""
    fields, of_lone_record = _parse_fields(text)
    if model is not None and policy.groups.by is None and "group_id" not in fields:
        fields["model"] = model
    key: GroupKey = tuple(map(fields.get, key_fields(policy)))
    if not of_lone_record:
        return key
    return (*key, int(of_lone_record) if of_lone_record.isdecimal() else _identity(fields, of_lone_record).hex())


def _groups(stored: Any, held: pl.DataFrame, policy: Policy) -> GroupState:
    models = dict(held.select("row", "model").iter_rows()) if "model" in held else {}
    # A closed group's model was not kept. The last held record's is the likeliest.
    latest_model = next(reversed(models.values()), None)
    state = GroupState(queue=stored["queue"], timed_out=stored["timed_out"])
    for text, age, rows, filled, seen, _ in stored["open"]:
        shared = _parse_fields(text)[0]
        readiness: dict[bytes, Readiness] = {
            _identity(shared, own): "ready" if is_ready else "pending" for own, is_ready in seen.items()
        }
        state.open.append(OpenGroup(_key(text, models.get(rows[0]), policy), -age, rows, filled, seen=readiness))
    for text, _, _, filled, seen, late in stored["closed"]:
        shared = _parse_fields(text)[0]
        identities = b"".join(_identity(shared, own) for own, is_ready in seen.items() if is_ready)
        key_digest = next(digests([_key(text, latest_model, policy)]))
        state.closed.append(ClosedGroup(key_digest, identities, (policy.groups.size or 0) - filled, late))
    return state


def _failures(stored: Any, policy: Policy) -> FailureState:
    """Format 1 kept whether each of a run's last records had failed, but not why, nor in which environment."""
    limit = policy.failure_limit
    window = limit.window or 1
    state = FailureState(trips=msgspec.convert(stored["trips"], list[Trip]))
    short_runs = History(Scope(short_runs=True))
    for run_id, run in stored["runs"]:
        state.counted += run["counted"]
        state.failures += run["failures"]
        recent = run["recent"]
        numbers = [number for number, failed in enumerate(recent, run["counted"] - len(recent) + 1) if failed]
        # Earlier failures count only towards the total, so they are numbered too far apart to share a window.
        earlier = 0 if limit.max_failures is None else run["failures"] - len(numbers)
        failures = [Failure(number, "error") for number in (*range(-earlier * window, 0, window), *numbers)]
        _, trajectory_id, source, row = run["last"]
        last = TripRecord(source, row, trajectory_id or f"{source}:{row}")
        state.histories.append(History(Scope(run_id), run["counted"], failures, last))
        if run["counted"] < shortest_run(limit):
            short_runs.failures += [Failure(short_runs.counted + number, "error") for number in numbers]
            short_runs.recent_runs += [run_id] * run["counted"]
            short_runs.counted += run["counted"]
            short_runs.last = last
    if short_runs.counted:
        state.histories.append(short_runs)
    return state


def _spool(stored: Any, groups: int, batches: int) -> SpoolState:
    manifest = from_dict(stored["manifest"], "The saved spool's manifest")
    # Format 1 counted these only once they were written.
    manifest = msgspec.structs.replace(manifest, groups=groups, batches=batches)
    included = pl.sql_expr(missing_columns(manifest)["included"])
    waiting = [table.with_columns(included=included) for table in map(_table, stored["waiting"]) if table.height]
    return SpoolState(stored["path"], manifest, list(map(encode_table, waiting)))
