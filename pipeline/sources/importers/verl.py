"""verl: the `<step>.jsonl` files of `trainer.rollout_data_dir` and `trainer.validation_data_dir`."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from posixpath import dirname
from typing import Any

from pipeline.sources.importers import chat
from pipeline.sources.importers.common import (
    UNRECORDED,
    Context,
    Imported,
    Numbered,
    Object,
    Rollout,
    converted,
    digest,
    run_named_after,
)
from pipeline.vocabulary import Ending

NAME = "verl"
ENDINGS: dict[str, Ending] = {UNRECORDED: "done"}
_UID = re.compile(r"(?P<session>(?P<group>.+)_\d+)_(?P<segment>\d+)")
# What is left of a ChatML template once verl has decoded it without special tokens.
_ROLE = re.compile(r"(?:\A|\n)(system|user|assistant)\n")
_NOT_COMPONENTS = {"score", "step", "gts", "uid"}


def recognises(first: Object) -> bool:
    return first.keys() >= {"input", "output", "score", "step"} and isinstance(first["input"], str)


def _uid(row: Any) -> re.Match[str] | None:
    return _UID.fullmatch(str(row.get("uid"))) if isinstance(row, dict) else None


def _sessions(values: Iterable[Numbered]) -> Iterator[Numbered]:
    """Each session as its last segment, with the others in `earlier_segments`. verl writes them side by side."""
    for _, found in groupby(values, lambda value: uid["session"] if (uid := _uid(value[1])) else value[0]):
        rows, segments = zip(*found, strict=True)
        *earlier, last = sorted(segments, key=lambda row: int(uid["segment"][:18]) if (uid := _uid(row)) else 0)
        yield rows[0], last | {"earlier_segments": earlier} if earlier else last


def _messages(segment: Object) -> Iterator[Object]:
    before, *turns = _ROLE.split(segment["input"])
    if before or turns[-2:] != ["assistant", ""]:
        turns = ["user", segment["input"], "assistant", ""]
    turns[-1] = segment["output"]
    return map(chat.message, turns[::2], turns[1::2])


def read(context: Context) -> Iterator[Rollout]:
    run_id = run_named_after(dirname(context.file.path))
    context.note_no_endings("verl")

    def convert(row: Object) -> Iterator[Imported]:
        uid = _uid(row)
        group = uid["group"] if uid else row.get("uid", row.get("group_id"))
        task = row.get("task_id", group)
        scores = {name: each for name, each in row.items() if isinstance(each, float | int)}
        fields = {
            "trajectory_id": uid and uid["session"],
            "termination_reason": UNRECORDED,
            "reward": row["score"],
            "run_id": run_id,
            "step": row.get("step"),
            "task_id": digest(row["input"], row.get("gts")) if task is None else task,
            "group_id": group,
            "reward_components": {name: each for name, each in scores.items() if name not in _NOT_COMPONENTS} or None,
            "messages": [each for part in (*row.get("earlier_segments", ()), row) for each in _messages(part)],
        }
        yield context.record(row, fields), ENDINGS[UNRECORDED]

    return converted(_sessions(context.values), convert)
