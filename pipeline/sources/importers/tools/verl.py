"""verl: the `<step>.jsonl` files of `trainer.rollout_data_dir` and `trainer.validation_data_dir`."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from pipeline.conversations.messages import Message, message
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Importer, Listing, convert_each
from pipeline.sources.importers.context import UNRECORDED
from pipeline.sources.importers.ids import digest, run_ids
from pipeline.sources.importers.listing import by_folder, first_records, lines_of, plain_name
from pipeline.sources.importers.rows import SourceRow
from pipeline.vocabulary import Record

_STEP_FILE = re.compile(r"(\w*step[_-]?)?\d+\.jsonl")
_UID = re.compile(r"(?P<session>(?P<group>.+)_\d+)_(?P<segment>\d{1,18})")
# verl fills a batch up to a multiple of its ranks with empty rows.
_PADDING_UID = re.compile(r"pad[0-9a-f]+_\d+_\d+")
# What is left of a ChatML template once verl has decoded it without special tokens: in the prompt, and where a tool's
# result or a user's turn lies between two replies.
_ROLE = re.compile(r"(?:\A|\n)(system|user|assistant)\n")
_TURN_IN_OUTPUT = re.compile(r"(?:\n|(?<=>))(user|tool)\n(.*?)\n(assistant)\n", re.DOTALL)
_NOT_COMPONENTS = {"score", "step", "gts", "uid"}


class Verl(Importer):
    """Reads rollout dumps. A folder of them is one run."""

    name = "verl"

    def recognises(self, first: Record) -> bool:
        """A row with the decoded prompt and reply, a score and a step."""
        return first.keys() >= {"input", "output", "score", "step"} and isinstance(first["input"], str)

    def select(self, listing: Listing) -> None:
        """Give the step files in each folder one `run_id`."""
        folders = by_folder(file for file in listing.files if _STEP_FILE.fullmatch(plain_name(file)))
        jobs = [files for files in folders.values() if any(map(self.recognises, first_records(files)))]
        for files, run_id in zip(jobs, run_ids(self.name, jobs, lines_of), strict=True):
            for file in files:
                listing.set_run_id(file, run_id)

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for each row, or for each session of several rows."""
        run_id = context.run_id(self.name)
        context.note_no_endings(self.name)

        def convert(given: Record) -> Iterator[Converted]:
            uid = _uid(given)
            group = uid["group"] if uid else given.get("uid", given.get("group_id"))
            task = given.get("task_id", group)
            numbers = {name: each for name, each in given.items() if isinstance(each, float | int)}
            segments = (*given.get("earlier_segments", ()), given)
            fields = {
                "trajectory_id": uid["session"] if uid else context.rollout_id(given),
                "termination_reason": UNRECORDED,
                "reward": given["score"],
                "run_id": run_id,
                "step": given.get("step"),
                "task_id": digest(given["input"], given.get("gts")) if task is None else task,
                "group_id": group,
                "reward_components": {name: numbers[name] for name in numbers if name not in _NOT_COMPONENTS} or None,
                "messages": [each for segment in segments for each in _messages(segment)],
            }
            yield Converted(context.record(given, fields), "done")

        rollouts = (each for each in context.rows if not _is_padding(each.value))
        return convert_each(_sessions(rollouts), convert)


def _uid(value: object) -> re.Match[str] | None:
    return _UID.fullmatch(str(value.get("uid"))) if isinstance(value, dict) else None


def _is_padding(value: object) -> bool:
    return isinstance(value, dict) and not value.get("output") and bool(_PADDING_UID.fullmatch(str(value.get("uid"))))


def _session_of(each: SourceRow) -> str | int:
    uid = _uid(each.value)
    return uid["session"] if uid else each.row


def _segment_number(value: object) -> int:
    uid = _uid(value)
    return int(uid["segment"]) if uid else 0


def _sessions(rows: Iterable[SourceRow]) -> Iterator[SourceRow]:
    """Each session as its last segment, with the others in `earlier_segments`. verl writes them side by side."""
    for _, found in groupby(rows, _session_of):
        segments = list(found)
        *earlier, last = sorted((each.value for each in segments), key=_segment_number)
        if earlier and isinstance(last, dict):
            last = last | {"earlier_segments": earlier}
        yield SourceRow(segments[0].row, last)


def _messages(segment: Record) -> Iterator[Message]:
    """The turns of a ChatML conversation. In any other template, the input is one turn and the output another."""
    before, *prompt = _ROLE.split(segment["input"])
    if before or prompt[-2:] != ["assistant", ""]:
        roles_and_texts = ["user", segment["input"], "assistant", segment["output"]]
    elif "\nassistant\n" in segment["output"]:
        roles_and_texts = [*prompt[:-1], *_TURN_IN_OUTPUT.split(segment["output"])]
    else:
        roles_and_texts = [*prompt[:-1], segment["output"]]
    return map(message, roles_and_texts[::2], roles_and_texts[1::2])


IMPORTER = Verl()
