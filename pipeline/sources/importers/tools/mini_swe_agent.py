"""mini-swe-agent: `<task>/<task>.traj.json`, graded by SWE-bench's reports."""

from collections.abc import Iterator
from posixpath import basename, dirname

from pipeline import storage
from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import Message
from pipeline.conversations.overflow import is_context_overflow
from pipeline.conversations.tools import to_tools
from pipeline.conversations.usage import CallUsage, token_counts
from pipeline.sources.files import InputFile
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Importer, Listing, convert_each
from pipeline.sources.importers.context import NO_RESULT
from pipeline.sources.importers.listing import plain_name, whole_object
from pipeline.sources.importers.swe_jobs import grade_fields, select_jobs, task_of, trajectory_id
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending, Record

_SUFFIX = ".traj.json"
# By `exit_status`. Any other is the name of an exception, and an `error`.
_ENDINGS: dict[str, Ending] = {
    "Submitted": "done",
    # The model kept breaking the reply format.
    "RepeatedFormatError": "done",
    "LimitsExceeded": "truncation",
    "ContextWindowExceededError": "truncation",
    "TimeExceeded": "timeout",
    "UserInterruption": "discarded",
    "KeyboardInterrupt": "discarded",
}
# Each message's `extra` is logging, with the provider's whole response.
_LEFT_OUT = ("messages", "info.config")
# The one tool that the agent offers a model with tool calling. Trajectories don't record it.
_BASH = {
    "name": "bash",
    "description": "Execute a bash command",
    "parameters": {
        "type": "object",
        "properties": {"command": {"type": "string", "description": "The bash command to execute"}},
        "required": ["command"],
    },
}


class MiniSweAgent(Importer):
    """Reads trajectories, and from `preds.json` the tasks that failed before they had one."""

    name = "mini_swe_agent"

    def recognises(self, first: Record) -> bool:
        """A trajectory, which names its format."""
        return str(first.get("trajectory_format")).startswith("mini-swe-agent")

    def select(self, listing: Listing) -> None:
        """Give trajectories their job and reports, and claim a `preds.json` that has tasks with no trajectory."""
        predictions = {dirname(file.path): file for file in listing.files if basename(file.path) == "preds.json"}
        for job in select_jobs(listing, self.name, _SUFFIX):
            file = predictions.get(job.folder)
            if file is not None and _never_started(file):
                listing.claim(file, self.name)
                listing.set_run_id(file, job.run_id)

    def holds_one_rollout(self, file: InputFile) -> bool:
        """Every trajectory's file does."""
        return plain_name(file).endswith(_SUFFIX)

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for a trajectory, or one for each task in `preds.json` that has none."""
        run_id = context.run_id(self.name)
        if context.file.hints.importer:
            for row, prediction in _never_started(context.file).items():
                yield ImportedRow(row, _without_trajectory(prediction, run_id), "error")
        yield from convert_each(context.rows, lambda trajectory: [_convert(context, trajectory, run_id)])


def _never_started(predictions: InputFile) -> dict[int, Record]:
    """By row, the predictions with no patch and no trajectory, which is all that a failed container leaves."""
    folder = dirname(predictions.path)
    found = {}
    for row, (task, prediction) in enumerate((whole_object(predictions) or {}).items(), 1):
        is_empty = isinstance(prediction, dict) and not prediction.get("model_patch")
        if is_empty and not storage.exists(f"{folder}/{basename(task)}/{basename(task)}{_SUFFIX}"):
            found[row] = prediction | {"instance_id": task}
    return found


def _without_trajectory(prediction: Record, run_id: str) -> Record:
    return {
        "trajectory_id": prediction["instance_id"],
        "termination_reason": NO_RESULT,
        "run_id": run_id,
        "task_id": prediction["instance_id"],
        "model": prediction.get("model_name_or_path"),
        "error": "The task has an empty prediction and no trajectory, so its environment never started.",
    }


def _convert(context: ImportContext, trajectory: Record, run_id: str) -> Converted:
    info = trajectory["info"]
    task = trajectory.get("instance_id") or task_of(context.file)
    # The file is saved after every step, and has no status until the last.
    reason = info.get("exit_status") or None
    ending = None if reason is None else _ENDINGS.get(reason, "error")
    error = None
    if ending == "error":
        error = f"{reason}: {info.get('exception_str') or info.get('submission') or ''}".removesuffix(": ")
        ending = "truncation" if is_context_overflow(error) else ending
    messages = _messages(trajectory["messages"], info)
    fields = {
        "trajectory_id": trajectory_id(task, trajectory),
        "termination_reason": reason,
        **grade_fields(context, task, has_patch=bool(info.get("submission"))),
        "status": "running" if reason is None else None,
        "run_id": run_id,
        "task_id": task,
        "model": dig(info, "config.model.model_name"),
        "token_budget": dig(info, "config.model.model_kwargs.max_tokens"),
        **token_counts(map(_usage, trajectory["messages"])),
        "error": error,
        "messages": messages or None,
        "tools": to_tools([_BASH]) if any("tool_calls" in each for each in messages) else None,
    }
    return Converted(context.record(trajectory, fields, left_out=_LEFT_OUT), ending)


def _messages(given: list[Record], info: Record) -> list[Message]:
    """The conversation, less the harness's last entry, which holds the patch and which the model never read."""
    last = given[-1] if given else {}
    is_old_exit = last.get("role") == "user" and last.get("content") == info.get("submission")
    if is_old_exit or last.get("role") == "exit":
        given = given[:-1]
    entries = []
    for each in given:
        if each.get("object") == "response":  # The Responses API's whole answer.
            entries += each["output"]
        elif each.get("role") == "assistant":
            reply = dig(each, "extra.response.choices.0.message")
            entries.append({name: dig(reply, name) for name in ("reasoning_content", "reasoning")} | each)
        else:
            entries.append(each)
    return to_messages(entries)


def _usage(entry: Record) -> CallUsage:
    """A reply that broke the format is not kept, and its usage is on the user's turn that says so."""
    usage = dig(entry, "extra.response.usage") or entry.get("usage") or {}
    return CallUsage(
        usage.get("prompt_tokens", usage.get("input_tokens")),
        usage.get("completion_tokens", usage.get("output_tokens")),
    )


IMPORTER = MiniSweAgent()
