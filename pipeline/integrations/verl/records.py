"""From verl's rows to records. A rollout is one record, whether it has several rows, one, or none."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import transfer_queue

from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.integrations.dataset_fields import columns_to_copy, named_columns, task_fields
from pipeline.integrations.verl.notes import Note, take_notes
from pipeline.integrations.verl.settings import AGENT_LOOPS
from pipeline.vocabulary import Record

PARTITION = "train"
Row = Mapping[str, Any]

_ALWAYS_READ = ("response_mask", "rm_scores", "extra_fields", "raw_prompt", "data_source", "task_id", "environment")
_READ_FOR_MEASURES = ("input_ids", "extra_info", "reward_model")
_NO_ROW = "verl kept no row, so the reward function probably raised; see the agent loop workers' log"


class Task(NamedTuple):
    """What a prompt's rollouts have in common."""

    task_id: str | None
    environment: str | None


def task_of(row: Row) -> Task:
    """A dataset row's `task_id` or its prompt's digest, and its `environment` or `data_source`."""
    fields = task_fields(row, ["task_id", "environment"], list(row.get("raw_prompt", ())))
    environment = fields.get("environment") or row.get("data_source")
    return Task(str(fields["task_id"]), None if environment is None else str(environment))


@dataclass
class Group:
    """One prompt's rollouts, all of which have ended."""

    uid: str
    # verl's step when the prompt was sent out.
    step: int
    has_crashed: bool
    is_stale: bool
    # For each rollout that has rows, their keys in order. A rollout's id is `<uid>_<session>`.
    keys: dict[str, list[str]] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)


def read_groups(groups: Mapping[str, Group], tags: Mapping[str, Row], policy: Policy) -> None:
    """Fill in the keys and records of these groups. `tags` has those of all rows in the queue, by key."""
    rollout_keys = defaultdict(list)
    for key in tags:
        uid, session, _ = key.rsplit("_", 2)
        if uid in groups:
            rollout_keys[uid, session].append(key)
    for (uid, session), keys in rollout_keys.items():
        groups[uid].keys[f"{uid}_{session}"] = sorted(keys, key=lambda key: int(key.rpartition("_")[2]))
    rows = _fetch([key for keys in rollout_keys.values() for key in keys], policy)
    notes = take_notes(groups)
    for group in groups.values():
        group.records = _records_of(group, rows, tags, notes, policy)


def _fetch(keys: list[str], policy: Policy) -> dict[str, Row]:
    if not keys:
        return {}
    names = [*_ALWAYS_READ, *named_columns(policy), *(_READ_FOR_MEASURES if policy.measures else ())]
    table = transfer_queue.kv_batch_get(keys=keys, partition_id=PARTITION, select_fields=list(set(names)))
    if "rm_scores" not in table and len(keys) > 1:
        # The queue leaves out a field that any row lacks, and a rollout whose reward is None lacks this one.
        middle = len(keys) // 2
        return _fetch(keys[:middle], policy) | _fetch(keys[middle:], policy)
    columns = {name: list(table[name]) for name in table.keys()}  # noqa: SIM118 (a TensorDict iterates over rows)
    return {key: {name: column[number] for name, column in columns.items()} for number, key in enumerate(keys)}


def _records_of(
    group: Group, rows: Mapping[str, Row], tags: Mapping[str, Row], notes: Mapping[str, Note], policy: Policy
) -> list[Record]:
    expected = [f"{group.uid}_{session}" for session in range(policy.groups.size or 1)]
    known = {*group.keys, *(rollout_id for rollout_id in expected if rollout_id in notes)}
    # Without notes, a crash shows only as a gap among the sessions.
    rollout_ids = {*known, *expected} if group.has_crashed or not known else known
    shared = _shared_fields(group, rows, [notes[each] for each in expected if each in notes], policy)
    records = []
    for rollout_id in sorted(rollout_ids, key=lambda each: int(each.rpartition("_")[2])):
        record = shared | {"trajectory_id": rollout_id, "policy_step": group.step - 1}
        if rollout_id in group.keys:
            keys = group.keys[rollout_id]
            record |= _from_rows([rows[key] for key in keys], [tags[key] for key in keys], policy)
        else:
            record |= _without_rows(notes.get(rollout_id), group.has_crashed)
        if group.is_stale:
            record["termination_reason"] = "STALE"
        records.append(record)
    return records


def _shared_fields(group: Group, rows: Mapping[str, Row], notes: Sequence[Note], policy: Policy) -> Record:
    fields: Record = {"group_id": group.uid, "step": group.step}
    if group.keys:
        row = rows[next(iter(group.keys.values()))[0]]
        columns = columns_to_copy(row.keys() - {"response_mask", "rm_scores", "input_ids", "extra_fields"}, policy)
        return {column: row[column] for column in columns} | task_of(row)._asdict() | fields
    if notes:
        return {"task_id": notes[0].task_id, "environment": notes[0].environment} | fields
    return fields


def _without_rows(note: Note | None, has_crashed: bool) -> Record:
    record: Record = {"termination_reason": "ERROR" if has_crashed else "CANCELLED", "reward": None, "output_tokens": 0}
    if note is not None:
        record |= {"termination_reason": note.termination_reason, "error": note.error}
    if record["termination_reason"] != "CANCELLED" and not record.get("error"):
        record["error"] = _NO_ROW
    return record


def _from_rows(rows: Sequence[Row], tags: Sequence[Row], policy: Policy) -> Record:
    """verl grades a rollout by its last row."""
    extra = rows[-1]["extra_fields"]
    reading = policy.input
    if not (extra.get("termination_reason") or reading.default_reason or reading.ending_when or reading.columns):
        raise Refused(
            "An agent loop recorded no ending, so a cut-off rollout would look finished. In the file at "
            "actor_rollout_ref.rollout.agent.agent_loop_config_path, name subclasses of "
            f"pipeline.integrations.verl.RecordsEnding. For verl's own loops, copy the entries of {AGENT_LOOPS}."
        )
    sampled = sum(int(row["response_mask"].sum()) for row in rows)
    record: Record = {name: extra[name] for name in named_columns(policy) if name in extra}
    record |= {
        "termination_reason": extra.get("termination_reason"),
        "error": extra.get("error"),
        "reward": _reward(rows[-1]),
        "reward_components": {
            name: float(value)
            for name, value in (extra.get("reward_extra_info") or {}).items()
            if isinstance(value, Real | np.bool_)
        },
        "output_tokens": sampled,
        "input_tokens": sum(tag["seq_len"] for tag in tags) - sampled,
    }
    versions = [tag["min_global_steps"] for tag in tags if tag.get("min_global_steps") is not None]
    if versions:
        record["policy_step"] = min(versions)
    if policy.measures:
        record |= {"messages": extra.get("messages"), "sequences": list(map(_sequence, rows))}
    return record


def _reward(row: Row) -> float | None:
    if "rm_scores" not in row:
        return None
    # The shortest decimal of a float32 is what the reward function gave: 0.7, and not 0.699999988.
    return float(str(np.float32(row["rm_scores"].sum().item())))


def _sequence(row: Row) -> Record:
    token_ids = row["input_ids"].tolist()
    mask = row["response_mask"].tolist()
    return {"token_ids": token_ids, "loss_mask": [0] * (len(token_ids) - len(mask)) + mask}
