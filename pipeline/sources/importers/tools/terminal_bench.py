"""terminal-bench: a `results.json` for each trial, which the run's own `results.json` repeats."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname
from typing import NamedTuple

from pipeline import storage
from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import Message, from_json_text, message
from pipeline.conversations.usage import TokenCounts, from_sums
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, convert_each
from pipeline.sources.importers.context import NO_RESULT
from pipeline.sources.importers.ids import run_id_from
from pipeline.sources.importers.rows import SourceRow, items_of
from pipeline.sources.importers.trials import TrialImporter, TrialLayout
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending, Record

# By `failure_mode`. Any other is `error`.
_ENDINGS: dict[str, Ending] = {
    "unset": "done",
    "none": "done",
    # The model kept breaking the reply format. The tests still ran.
    "fatal_llm_parse_error": "done",
    "agent_timeout": "timeout",
    "context_length_exceeded": "truncation",
    "output_length_exceeded": "truncation",
}
_METADATA = "run_metadata.json"
_METADATA_FIELDS = ("run_id", "dataset_name", "model_name", "agent_kwargs")
_TRIAL_NAME = re.compile(r"(?P<task>.+?)\.\d+-of-\d+(\..*)?")
_CALL_LOG = re.compile(r"(?:/episode-(?P<number>\d+))?/debug\.json")


def _is_trial(result: object) -> bool:
    if not isinstance(result, dict):
        return False
    return result.keys() >= {"task_id", "failure_mode"} and ("is_resolved" in result or "trial_name" in result)


def _is_summary(result: Record) -> bool:
    return isinstance(result.get("results"), list) and any(map(_is_trial, result["results"]))


_LAYOUT = TrialLayout(
    tool="terminal-bench",
    importer="terminal_bench",
    result_file="results.json",
    is_trial=_is_trial,
    is_summary=_is_summary,
    summary_list="results",
    marks=(b'"failure_mode"', b'"instruction"'),
    second_field="trial_name",
    job_ids={_METADATA: "uuid", "results.json": "id"},
    job_files=(_METADATA,),
    depth=2,
    max_depth=3,
    trial_name=_TRIAL_NAME,
    log_folders=frozenset({"agent-logs", "sessions", "panes"}),
    start_files=("panes/pre-agent.txt", "commands.txt"),
)


class _LastCall(NamedTuple):
    """The built-in agents log each model call, and the last one holds the conversation up to its reply."""

    messages: list[Message]
    # Its prompt and its reply together, if the provider's answer was logged.
    tokens: int | None


class TerminalBench(TrialImporter):
    """Reads trials' results, run summaries, and the folders of trials that have no result."""

    name = "terminal_bench"
    layout = _LAYOUT

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for a trial's file or folder, or one for each trial that a summary lists."""
        here = dirname(context.file.path)
        metadata_path = context.companions.path_of(next(iter(context.file.hints.companions), _METADATA))
        metadata = context.companion_object(metadata_path, _METADATA_FIELDS)
        # A run's name is the user's choice, and need not be unique.
        run_id = run_id_from(str(metadata.get("run_id") or self.name), context.run_id(self.name))

        def from_own_file(trial: Record) -> Iterator[Converted]:
            yield _convert(context, trial, here, run_id, metadata)

        def from_summary(trial: Record) -> Iterator[Converted]:
            below = "/".join(basename(str(trial.get(name))) for name in ("task_id", "trial_name"))
            yield _convert(context, trial, f"{here}/{below}", run_id, metadata)

        def without_result(_: Record) -> Iterator[Converted]:
            folder = _LAYOUT.folder_of(context.file)
            trial = {"trial_name": basename(folder), "task_id": _TRIAL_NAME.sub(r"\g<task>", basename(folder))}
            if _has_finished(context.companion_object(metadata_path, ["end_time", "resumed_at"])):
                outcome = {"termination_reason": NO_RESULT, "error": "The run has ended, and this trial has no result."}
            else:
                outcome = {"status": "running"}
            record = _convert(context, trial | {"failure_mode": None}, folder, run_id, metadata).record
            yield Converted(record | outcome, "error" if "error" in outcome else None)

        if context.file.hints.importer:
            yield from convert_each([SourceRow(1, {})], without_result)
        for each in context.rows:
            if isinstance(each.value, dict) and "results" in each.value:
                yield from convert_each(items_of(each.value, "results"), from_summary)
            else:
                yield from convert_each([each], from_own_file)


def _has_finished(metadata: Record) -> bool:
    """A run that was resumed keeps its earlier end time until it ends again. Both times are ISO 8601, in UTC."""
    return str(metadata.get("end_time") or "") > str(metadata.get("resumed_at") or "")


def _convert(context: ImportContext, trial: Record, folder: str, run_id: str, metadata: Record) -> Converted:
    reason = trial["failure_mode"]
    resolved = trial.get("is_resolved")
    tests = trial.get("parser_results") or {}
    last_call = _last_call(context, f"{folder}/agent-logs")
    fields = {
        "trajectory_id": trial.get("id") or trial.get("uuid") or trial.get("trial_name"),
        "termination_reason": reason,
        "reward": float(resolved) if isinstance(resolved, bool) else resolved,
        "run_id": run_id,
        "environment": metadata.get("dataset_name"),
        "task_id": trial["task_id"],
        "model": metadata.get("model_name") or dig(metadata, "agent_kwargs.model_name"),
        **_counts(trial, last_call),
        "reward_components": {test: float(status == "passed") for test, status in tests.items()} or None,
        "messages": last_call.messages or None,
    }
    ending = None if reason is None else _ENDINGS.get(reason, "error")
    return Converted(context.record(trial, fields, header=metadata), ending)


def _counts(trial: Record, last_call: _LastCall) -> TokenCounts:
    # Agents that don't count their tokens report 0.
    written = trial.get("total_output_tokens") or None
    turns = sum(each["role"] == "assistant" for each in last_call.messages)
    counts = from_sums(trial.get("total_input_tokens") or None, written, turns)
    if last_call.tokens and written and turns > 1:
        counts["input_tokens"] = max(last_call.tokens - written, 0)
    return counts


def _last_call(context: ImportContext, log_folder: str) -> _LastCall:
    try:
        names = [entry.path.removeprefix(log_folder) for entry in storage.walk(log_folder)]
    except (FileNotFoundError, NotADirectoryError):
        names = []
    calls = list(filter(None, map(_CALL_LOG.fullmatch, names)))
    if not calls:
        return _LastCall([], None)
    log_path = log_folder + max(calls, key=lambda call: int(call["number"] or 0))[0]
    log = context.companion_object(log_path)
    messages = to_messages(log.get("messages"))
    folder = dirname(log_path)
    reply = context.companions.read(f"{folder}/response.txt") or context.companions.read(f"{folder}/response.json")
    if messages and reply:
        messages.append(message("assistant", reply.decode(errors="replace")))
    return _LastCall(messages, dig(from_json_text(log.get("original_response")), "usage.total_tokens"))


IMPORTER = TerminalBench()
