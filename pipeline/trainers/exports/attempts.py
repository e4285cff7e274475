"""A run's admitted records as attempts to export, a group at a time."""

from collections.abc import Iterator
from itertools import groupby

import polars as pl

from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import UnknownShape, from_json_text
from pipeline.conversations.templates import for_template, template_fault
from pipeline.conversations.tools import to_tools
from pipeline.errors import Refused
from pipeline.runs.decisions import scan_decisions
from pipeline.runs.folder import RunFolder, damage_in
from pipeline.stages.arithmetic import is_flat
from pipeline.trainers.exports.layouts import Attempt, Skipped
from pipeline.trainers.loader import load_batches
from pipeline.trainers.whole_batch import WholeBatch
from pipeline.vocabulary import Record


def _verdicts(run: RunFolder, min_reward: float) -> pl.DataFrame:
    """For each admitted record, in batch order, the fields of its `Attempt` that its decision gives."""
    reward = pl.col("training_reward")
    # What a format-1 run can't tell is not taken for finished.
    finished = ~pl.col("included").fill_null(True)
    with damage_in([run], pl.exceptions.PolarsError):
        return (
            scan_decisions(run)
            .drop_nulls("group_index")
            .sort("group_index", maintain_order=True)
            .select(
                "environment",
                "task_id",
                "training_reward",
                "shaped_reward",
                finished=finished,
                passed=finished & (reward >= min_reward),
                has_contrast=~is_flat(reward.min(), reward.max()).over("group_index"),
            )
            .collect()
        )


def _attempt(record: Record, verdict: Record) -> Attempt | Skipped:
    conversation = from_json_text(record.get("messages") or None)
    if isinstance(conversation, str):
        return Skipped("messages that are text, but not JSON (save them with json.dumps)")
    try:
        messages = to_messages(conversation)
        tools = to_tools(record.get("tools") or None)
    except UnknownShape:
        return Skipped("messages or tools in no known form")
    if not any(message["role"] == "assistant" for message in messages):
        return Skipped("no messages with a reply")
    fault = template_fault(messages)
    return Skipped(fault) if fault else Attempt(for_template(messages), tools, **verdict)


def attempts_by_group(run: RunFolder, min_reward: float) -> Iterator[list[Attempt | Skipped]]:
    """Each admitted group. An attempt passes if it finished with a `training_reward` of at least `min_reward`."""
    batches = load_batches(run)
    columns = run.manifest.settings.input.columns
    verdicts = _verdicts(run, min_reward).iter_rows(named=True)
    any_has_messages = False
    for batch in batches:
        records = WholeBatch(batch.records, columns).fields(("group_index", "messages", "tools"))
        any_has_messages = any_has_messages or any(record.get("messages") is not None for record in records)
        for _, group in groupby(records, key=lambda record: record["group_index"]):
            yield [_attempt(record, next(verdicts)) for record in group]
    if run.manifest.status == "ready" and not any_has_messages:
        path = columns.get("messages") or "messages"
        raise Refused(f"No admitted record has {path}. If they lie elsewhere, run with input.columns.messages=FIELD.")
