"""SWE-agent: `<task>.traj`, graded by SWE-bench's reports."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname

from pipeline import storage
from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import Message, from_json_text, text_of
from pipeline.conversations.usage import from_sums
from pipeline.sources.files import InputFile
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Importer, Listing, convert_each
from pipeline.sources.importers.context import NO_RESULT
from pipeline.sources.importers.listing import plain_name
from pipeline.sources.importers.swe_jobs import grade_fields, select_jobs, task_of, trajectory_id
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending, Record

_SUFFIX = ".traj"
# By `exit_status`. Any other is `error`.
_ENDINGS: dict[str, Ending] = {
    "submitted": "done",
    "submitted_no_patch": "done",
    # The model kept breaking the reply format, gave up, or ran `exit`.
    "exit_format": "done",
    "exit_forfeit": "done",
    "exit_command": "done",
    "exit_context": "truncation",
    "exit_cost": "truncation",
    "exit_total_execution_time": "timeout",
}
# When the agent is stopped, the harness submits what there is. The inner word says what stopped it.
_SUBMITTED_FOR_IT = re.compile(r"submitted \((.+)\)")
# The harness then also writes a last reply in the model's name.
_HARNESS_REPLY = re.compile(r"Exit(ing)? due to ")
# What a task has in its folder from its start, the first of which never changes.
_START_SUFFIXES = (".config.yaml", ".info.log")


class SweAgent(Importer):
    """Reads trajectories, and the folders of tasks that have none."""

    name = "swe_agent"
    extensions = ("traj",)

    def recognises(self, first: Record) -> bool:
        """A trajectory, with its `history`."""
        has_turns = isinstance(first.get("history"), list) and isinstance(first.get("trajectory"), list)
        return has_turns and isinstance(first.get("info"), dict) and "reward" not in first

    def select(self, listing: Listing) -> None:
        """Give trajectories their job and reports, and claim a file of each task that has no trajectory."""
        jobs = {job.folder: job for job in select_jobs(listing, self.name, _SUFFIX)}
        if not jobs:
            return
        started: dict[str, InputFile] = {}
        for suffix in _START_SUFFIXES:
            for file in listing.others:
                folder = dirname(file.path)
                if dirname(folder) in jobs and basename(file.path) == basename(folder) + suffix:
                    started.setdefault(folder, file)
        for folder, file in started.items():
            job = jobs[dirname(folder)]
            task = basename(folder)
            if task not in job.trajectories and not storage.exists(f"{folder}/{task}{_SUFFIX}"):
                listing.claim(file, self.name)
                listing.set_run_id(file, job.run_id)

    def holds_one_rollout(self, file: InputFile) -> bool:
        """Every trajectory's file does."""
        return plain_name(file).endswith(_SUFFIX)

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record, for a trajectory or for a task's folder that has none."""
        run_id = context.run_id(self.name)
        if context.file.hints.importer:
            yield _without_trajectory(context, run_id)
        yield from convert_each(context.rows, lambda trajectory: [_convert(context, trajectory, run_id)])


def _without_trajectory(context: ImportContext, run_id: str) -> ImportedRow:
    folder = dirname(context.file.path)
    record: Record = {"trajectory_id": basename(folder), "run_id": run_id, "task_id": basename(folder)}
    # A batch merges its predictions into this file when it ends.
    if not context.companions.read(f"{dirname(folder)}/preds.json"):
        return ImportedRow(1, record | {"termination_reason": None, "status": "running"})
    error = "The batch has finished, and this task wrote no trajectory."
    return ImportedRow(1, record | {"termination_reason": NO_RESULT, "error": error}, "error")


def _convert(context: ImportContext, trajectory: Record, run_id: str) -> Converted:
    info = trajectory["info"]
    task = task_of(context.file)
    # The file is saved after every step, and has no status until the last.
    reason = info.get("exit_status") or None
    ending = None if reason is None else _ENDINGS.get(_SUBMITTED_FOR_IT.sub(r"\1", reason), "error")
    stats = info.get("model_stats") or {}
    fields = {
        "trajectory_id": trajectory_id(task, trajectory),
        "termination_reason": reason,
        **grade_fields(context, task, has_patch=bool(info.get("submission"))),
        "status": "running" if reason is None else None,
        "run_id": run_id,
        "task_id": task,
        "model": dig(from_json_text(trajectory.get("replay_config")), "agent.model.name"),
        # A replayed trajectory reports 0.
        **from_sums(stats.get("tokens_sent") or None, stats.get("tokens_received") or None, stats.get("api_calls")),
        "error": dig(trajectory, "trajectory.-1.thought") if ending == "error" else None,
        "messages": _messages(trajectory["history"]) or None,
    }
    return Converted(context.record(trajectory, fields, left_out=["replay_config"]), ending)


def _messages(history: list[Record]) -> list[Message]:
    """The main agent's turns, without demonstrations and without the harness's own last reply."""
    main_agent = dig(history, "0.agent")
    own = [each for each in history if not each.get("is_demo") and each.get("agent", main_agent) == main_agent]
    messages = to_messages([each | {"tool_call_id": dig(each, "tool_call_ids.0")} for each in own])
    replies = [index for index, each in enumerate(messages) if each["role"] == "assistant"]
    if replies and _HARNESS_REPLY.match(text_of(messages[replies[-1]]["content"])):
        return messages[: replies[-1]]
    return messages


IMPORTER = SweAgent()
