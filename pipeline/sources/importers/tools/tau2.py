"""tau2-bench: one object with `simulations[]`, or that object beside a folder with a file for each."""

from collections.abc import Iterator
from functools import partial
from posixpath import basename, dirname

from pipeline import storage
from pipeline.conversations.chat import to_messages
from pipeline.conversations.overflow import is_context_overflow
from pipeline.conversations.tools import Tool, to_tools
from pipeline.conversations.usage import CallUsage, token_counts
from pipeline.sources.files import InputFile
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Importer, convert_each
from pipeline.sources.importers.ids import is_uuid, run_id_from
from pipeline.sources.importers.rows import SourceRow, items_of
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending, Record

# Every other `*_error` is an `error`.
_ENDINGS: dict[str, Ending] = {
    "user_stop": "done",
    "agent_stop": "done",
    # The model broke the protocol, and tau2 counts its 0.
    "agent_error": "done",
    "max_steps": "truncation",
    "too_many_errors": "truncation",
    "context_window_exceeded": "truncation",
    "timeout": "timeout",
}
_LEFT_OUT = ("messages", "speech_environment")
_HEADER_FIELDS = ("timestamp", "info")


class Tau2(Importer):
    """Reads results files, and the files of single simulations."""

    name = "tau2"
    record_lists = ("simulations",)
    writes_termination_reason = True

    def recognises(self, first: Record) -> bool:
        """A results file, or one simulation."""
        simulation_fields = {"task_id", "reward_info", "termination_reason", "start_time"}
        is_simulation = "reward" not in first and first.keys() >= simulation_fields
        return is_simulation or ("info" in first and _is_results(first))

    def holds_one_rollout(self, file: InputFile) -> bool:
        """A file in the `simulations/` folder of a results file does."""
        results = _results_path(file)
        return results is not None and storage.exists(results)

    def is_global_id(self, trajectory_id: str) -> bool:
        """tau2 gives each simulation a UUID."""
        return is_uuid(trajectory_id)

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for each simulation."""
        results_path = _results_path(context.file)
        shared_header = context.companion_object(results_path, _HEADER_FIELDS) if results_path else {}
        run_id = None
        for each in context.rows:
            if isinstance(each.value, dict) and _is_results(each.value):
                header = {name: each.value.get(name) for name in _HEADER_FIELDS}
                simulations = items_of(each.value, "simulations")
                run_id = _run_id(header, next(items_of(each.value, "simulations"), each))
                if not each.value.get("simulations"):
                    context.passed_over = "tau2 results with no simulations of their own"
            else:
                header = shared_header
                simulations = iter([each])
                run_id = run_id or _run_id(header, each if results_path is None else None)
            yield from convert_each(simulations, partial(_convert, context, header, run_id))


def _is_results(value: Record) -> bool:
    return any(isinstance(value.get(name), list) for name in ("simulations", "simulation_index"))


def _results_path(file: InputFile) -> str | None:
    """Where the results file would be, if this is the file of one of its simulations."""
    folder = dirname(file.path)
    is_simulation = basename(folder) == "simulations" and file.path.endswith(".json")
    return f"{dirname(folder)}/results.json" if is_simulation else None


def _run_id(header: Record, first: SourceRow | None) -> str:
    """A job is known by the moment that it began, or else by its first simulation."""
    began = header.get("timestamp") or (first and dig(first.value, "id"))
    return run_id_from("tau2", began, dig(header, "info.agent_info.llm"))


def _convert(context: ImportContext, header: Record, run_id: str, simulation: Record) -> Iterator[Converted]:
    reason = simulation["termination_reason"]
    failure = ": ".join(
        str(each) for each in (dig(simulation, "info.error_type"), dig(simulation, "info.error")) if each
    )
    if str(reason).endswith("_error") and is_context_overflow(failure):
        reason = "context_window_exceeded"
    messages = simulation.get("messages") or []
    usages = [each.get("usage") or {} for each in messages if each["role"] == "assistant"]
    policy = simulation.get("policy") or dig(header, "info.environment_info.policy")
    system = [{"role": "system", "content": policy}] if policy else []
    fields = {
        "trajectory_id": simulation.get("id"),
        "termination_reason": reason,
        "reward": dig(simulation, "reward_info.reward"),
        "run_id": run_id,
        "environment": dig(header, "info.environment_info.domain_name"),
        "task_id": simulation["task_id"],
        "model": dig(header, "info.agent_info.llm"),
        "token_budget": dig(header, "info.agent_info.llm_args.max_tokens"),
        **token_counts(CallUsage(each.get("prompt_tokens"), each.get("completion_tokens")) for each in usages),
        "error": failure or None,
        "reward_components": dig(simulation, "reward_info.reward_breakdown") or None,
        "messages": to_messages([*system, *_agent_view(messages)]) if messages else None,
        "tools": _tools(header) or None,
    }
    ending = _ENDINGS.get(reason, "error" if str(reason).endswith("_error") else None)
    yield Converted(context.record(simulation, fields, left_out=_LEFT_OUT, header=header), ending)


def _agent_view(messages: list[Record]) -> Iterator[Record]:
    """The agent never sees the simulated user's reasoning, its tool calls, or their results."""
    for given in messages:
        if given["role"] == "tool":
            for result in given.get("tool_messages") or [given]:
                if result.get("requestor") != "user":
                    yield {"role": "tool", "content": result.get("content"), "tool_call_id": result.get("id")}
        elif given["role"] == "assistant":
            raw = dig(given, "raw_data.message") or dig(given, "raw_data.choices.0.message")
            yield given | {"reasoning": given.get("reasoning") or dig(raw, "reasoning_content")}
        elif not given.get("tool_calls"):
            yield {"role": given["role"], "content": given.get("content")}


def _tools(header: Record) -> list[Tool]:
    signatures = dig(header, "info.environment_info.tool_defs") or {}
    return to_tools(
        [
            {"name": name, "description": each.get("doc"), "parameters": each.get("params")}
            for name, each in signatures.items()
        ]
    )


IMPORTER = Tau2()
