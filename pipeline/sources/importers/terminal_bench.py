"""terminal-bench: a `results.json` for each trial, which the run's own `results.json` repeats."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname

from pipeline import storage
from pipeline.sources.importers import chat
from pipeline.sources.importers.common import (
    Context,
    Imported,
    Object,
    Rollout,
    converted,
    listed,
    run_named_after,
)
from pipeline.sources.importers.trials import TrialFolders
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending

NAME = "terminal_bench"
# By `failure_mode`. Any other is `error`.
ENDINGS: dict[str, Ending] = {
    "unset": "done",
    "none": "done",
    "agent_timeout": "timeout",
    "context_length_exceeded": "truncation",
    "output_length_exceeded": "truncation",
}
_METADATA = "run_metadata.json"


def _is_trial(result: object) -> bool:
    if not isinstance(result, dict):
        return False
    return result.keys() >= {"task_id", "failure_mode"} and ("is_resolved" in result or "trial_name" in result)


TRIALS = TrialFolders(
    tool="terminal-bench",
    trial_file="results.json",
    is_trial=_is_trial,
    is_summary=lambda result: isinstance(result.get("results"), list) and any(map(_is_trial, result["results"])),
    summary_list="results",
    marks=(b'"failure_mode"', b'"instruction"'),
    second_field="trial_name",
    log_folders=frozenset({"agent-logs", "sessions", "panes"}),
)
side_files = TRIALS.side_files


def recognises(first: Object) -> bool:
    return TRIALS.is_trial(first) or TRIALS.is_summary(first)


def _run_folder(trial_folder: str, task: str) -> str:
    """Trials lie one to three folders below their run."""
    folder = trial_folder
    for _ in range(3):
        name, folder = basename(folder), dirname(folder)
        if name == task or any(storage.exists(f"{folder}/{mark}") for mark in (_METADATA, "results.json")):
            return folder
    return dirname(trial_folder)


def _messages(logs: str, context: Context) -> list[Object] | None:
    """The built-in agents log each model call, and the last one holds the conversation up to its reply."""
    try:
        paths = [entry.path for entry in storage.walk(logs)]
    except (FileNotFoundError, NotADirectoryError):
        return None
    calls = [found for path in paths if (found := re.fullmatch(r"(?:/episode-(\d+))?/debug\.json", path[len(logs) :]))]
    if not calls:
        return None
    last = dirname(logs + max(calls, key=lambda found: int(found[1] or 0))[0])
    messages = [chat.tidied(each) for each in context.object_beside(f"{last}/debug.json").get("messages") or ()]
    reply = context.beside.read(f"{last}/response.txt") or context.beside.read(f"{last}/response.json")
    if messages and reply:
        messages.append(chat.message("assistant", reply.decode(errors="replace")))
    return messages or None


def _record(context: Context, trial: Object, folder: str, run: str) -> Imported:
    metadata = context.object_beside(f"{run}/{_METADATA}")
    reason, resolved, tests = trial["failure_mode"], trial.get("is_resolved"), trial.get("parser_results") or {}
    fields = {
        "trajectory_id": trial.get("id") or trial.get("uuid") or trial.get("trial_name"),
        "termination_reason": reason,
        "reward": float(resolved) if isinstance(resolved, bool) else resolved,
        "run_id": run_named_after(run),
        "environment": metadata.get("dataset_name"),
        "task_id": trial["task_id"],
        "model": metadata.get("model_name") or dig(metadata, "agent_kwargs.model_name"),
        # Agents that don't count their tokens report 0.
        "output_tokens": trial.get("total_output_tokens") or None,
        "input_tokens": trial.get("total_input_tokens") or None,
        "reward_components": {test: float(status == "passed") for test, status in tests.items()} or None,
        "messages": _messages(f"{folder}/agent-logs", context),
    }
    return context.record(trial, fields, header=metadata), None if reason is None else ENDINGS.get(reason, "error")


def read(context: Context) -> Iterator[Rollout]:
    here = dirname(context.file.path)

    def from_summary(trial: Object) -> Iterator[Imported]:
        below = "/".join(basename(str(trial.get(name))) for name in ("task_id", "trial_name"))
        yield _record(context, trial, f"{here}/{below}", here)

    def from_own_file(trial: Object) -> Iterator[Imported]:
        yield _record(context, trial, here, _run_folder(here, trial["task_id"]))

    for row, value in context.values:
        if isinstance(value, dict) and "results" in value:
            yield from converted(listed(value, "results"), from_summary)
        else:
            yield from converted([(row, value)], from_own_file)
