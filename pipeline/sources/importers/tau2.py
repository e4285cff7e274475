"""tau2-bench: one object with `simulations[]`, or that object beside a folder with a file for each."""

from collections.abc import Iterator
from functools import partial
from posixpath import basename, dirname

from pipeline.sources.importers import chat
from pipeline.sources.importers.common import (
    Context,
    Imported,
    Object,
    Rollout,
    converted,
    listed,
    run_named_after,
    total,
)
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending

NAME = "tau2"
# Every `*_error` is an `error`, too.
ENDINGS: dict[str, Ending] = {
    "user_stop": "done",
    "agent_stop": "done",
    "max_steps": "truncation",
    "too_many_errors": "truncation",
    "context_window_exceeded": "truncation",
    "timeout": "timeout",
}
_LEFT_OUT = ("messages", "speech_environment")


def is_simulation(value: Object) -> bool:
    return "reward" not in value and value.keys() >= {"task_id", "reward_info", "termination_reason", "start_time"}


def _is_results(value: Object) -> bool:
    return any(isinstance(value.get(name), list) for name in ("simulations", "simulation_index"))


def recognises(first: Object) -> bool:
    return is_simulation(first) or ("info" in first and _is_results(first))


def _agent_view(messages: list[Object]) -> Iterator[Object]:
    """The agent never sees the simulated user's own tool calls, or their results."""
    for given in messages:
        if given["role"] == "tool":
            for result in given.get("tool_messages") or [given]:
                if result.get("requestor") != "user":
                    yield chat.message("tool", result.get("content"), tool_call_id=result.get("id"))
        elif given["role"] != "user" or not given.get("tool_calls"):
            calls, thought = given.get("tool_calls"), given.get("reasoning")
            yield chat.message(given["role"], given.get("content"), calls, reasoning_content=thought)


def _convert(context: Context, header: Object, run_id: str, simulation: Object) -> Iterator[Imported]:
    reason, messages = simulation["termination_reason"], simulation.get("messages") or []
    usage = [each.get("usage") or {} for each in messages if each["role"] == "assistant"]
    policy = simulation.get("policy") or dig(header, "info.environment_info.policy")
    system = [chat.message("system", policy)] if policy else []
    fields = {
        "trajectory_id": simulation.get("id"),
        "termination_reason": reason,
        "reward": dig(simulation, "reward_info.reward"),
        "run_id": run_id,
        "environment": dig(header, "info.environment_info.domain_name"),
        "task_id": simulation["task_id"],
        "model": dig(header, "info.agent_info.llm"),
        "token_budget": dig(header, "info.agent_info.llm_args.max_tokens"),
        "output_tokens": total(each.get("completion_tokens") for each in usage),
        "input_tokens": total(each.get("prompt_tokens") for each in usage),
        "error": dig(simulation, "info.error"),
        "reward_components": dig(simulation, "reward_info.reward_breakdown") or None,
        "messages": [*system, *_agent_view(messages)] if messages else None,
    }
    ending = "error" if str(reason).endswith("_error") else ENDINGS.get(reason)
    yield context.record(simulation, fields, _LEFT_OUT, header), ending


def read(context: Context) -> Iterator[Rollout]:
    path = context.file.path
    in_parts = basename(dirname(path)) == "simulations"
    beside = f"{dirname(dirname(path))}/results.json"
    for row, value in context.values:
        if isinstance(value, dict) and _is_results(value):
            context.passed_over = None if value.get("simulations") else "tau2 results with no simulations of their own"
            header, run, simulations = {"info": value.get("info")}, path, listed(value, "simulations")
        else:
            header = {"info": context.object_beside(beside).get("info")} if in_parts else {}
            run, simulations = beside if in_parts else path, iter([(row, value)])
        yield from converted(simulations, partial(_convert, context, header, run_named_after(run)))
