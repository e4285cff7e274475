"""Exporting a run's admitted conversations for SFT, DPO and KTO."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

import msgspec
import xxhash

from pipeline import storage
from pipeline.runs.folder import RunFolder
from pipeline.sources.json.text import encode
from pipeline.trainers.exports.attempts import attempts_by_group
from pipeline.trainers.exports.layouts import LAYOUTS, Attempt, Example, Skipped
from pipeline.trainers.exports.writer import ExampleWriter


@dataclass
class ExportCounts:
    """The rows that were written, and the attempts or pairs that were skipped for each cause."""

    rows: int = 0
    skipped: Counter[str] = field(default_factory=Counter)


def _examples(run: RunFolder, layout: str, min_reward: float) -> Iterator[Example | Skipped]:
    for group in attempts_by_group(run, min_reward):
        yield from (each for each in group if isinstance(each, Skipped))
        yield from LAYOUTS[layout]([each for each in group if isinstance(each, Attempt)])


def export(run: RunFolder, layout: str, path: Path, min_reward: float, max_per_task: int | None) -> ExportCounts:
    """Write one of the `LAYOUTS` as JSON Lines. Of identical rows, and of a task's beyond the cap, the first stay."""
    counts = ExportCounts()
    written: set[int] = set()
    rows_by_task: Counter[tuple[str | None, str | None]] = Counter()
    with path.open("wb", storage.BUFFER) as out, TemporaryFile(buffering=storage.BUFFER, dir=path.parent) as scratch:
        writer = ExampleWriter(out, scratch)
        for example in _examples(run, layout, min_reward):
            if isinstance(example, Skipped):
                counts.skipped[example.cause] += 1
                continue
            attempt = example.attempt
            task = (attempt.environment, attempt.task_id)
            identity = _identity(example)
            if identity in written:
                counts.skipped["the same conversation as an earlier row"] += 1
            elif max_per_task is not None and attempt.task_id is not None and rows_by_task[task] >= max_per_task:
                counts.skipped["over --max-per-task"] += 1
            else:
                writer.write(example)
                written.add(identity)
                rows_by_task[task] += 1
                counts.rows += 1
        writer.finish()
    return counts


def _identity(example: Example) -> int:
    """A hash of the row's tools and messages. The ids of tool calls are left out: servers draw them at random."""
    said = [
        [
            [
                message["role"],
                message["content"],
                message.get("reasoning_content", ""),
                [call["function"] for call in message.get("tool_calls", ())],
            ]
            for message in conversation
        ]
        for conversation in example.conversations.values()
    ]
    compared = [example.attempt.tools, said]
    try:
        # Several times as fast as JSON, since it escapes nothing.
        return xxhash.xxh3_128_intdigest(msgspec.msgpack.encode(compared))
    except (TypeError, ValueError, OverflowError):  # Half a surrogate pair, or a huge integer.
        return xxhash.xxh3_128_intdigest(encode(compared))
