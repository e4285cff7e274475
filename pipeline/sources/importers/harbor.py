"""Harbor: `<job>/<trial>/result.json`, with the conversation in `agent/trajectory.json`."""

from collections.abc import Iterator
from posixpath import basename, dirname
from typing import Any

from pipeline.sources.importers import chat
from pipeline.sources.importers.common import (
    Context,
    Imported,
    Object,
    Rollout,
    Unusable,
    converted,
    run_named_after,
    total,
    unpacked,
)
from pipeline.sources.importers.trials import TrialFolders
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending

NAME = "harbor"
# By exception type. Any other is `error`.
ENDINGS: dict[str, Ending] = {
    "completed": "done",
    "AgentTimeoutError": "timeout",
    "ContextWindowExceededError": "truncation",
    "ContextLengthExceededError": "truncation",
    "OutputTokenExceededError": "truncation",
    "OutputLengthExceededError": "truncation",
    "CancelledError": "discarded",
}
_CONFIGURATION = ("config",)
TRIALS = TrialFolders(
    tool="Harbor",
    trial_file="result.json",
    is_trial=lambda result: result.keys() >= {"task_name", "trial_name"},
    is_summary=lambda result: result.keys() >= {"n_total_trials", "stats"},
    summary_list="trial_results",
    marks=(b'"task_name"', b'"n_total_trials"'),
    second_field="task_name",
    log_folders=frozenset({"agent", "user-agent", "verifier", "artifacts", "steps"}),
)
side_files = TRIALS.side_files


def recognises(first: Object) -> bool:
    return TRIALS.is_trial(first) or TRIALS.is_summary(first)


def _reward(rewards: Object, chosen: str | None) -> Any:
    if not rewards:
        return None
    name = chosen or (next(iter(rewards)) if len(rewards) == 1 else "reward")
    if name not in rewards:
        raise Unusable(f"its rewards are {', '.join(rewards)}, and none is {name}; choose with input.scorer=<name>")
    return rewards[name]


def _steps(folder: str, context: Context) -> Iterator[Object]:
    """The steps in an agent's log folder, through any files that continue the first."""
    name = "trajectory.json"
    seen: set[str] = set()
    while name and name not in seen:
        part = context.object_beside(f"{folder}/{name}")
        yield from (step for step in part.get("steps", ()) if not (seen and step.get("is_copied_context")))
        seen.add(name)
        name = basename(part.get("continued_trajectory_ref") or "")


def _messages(step: Object) -> Iterator[Object]:
    role = "assistant" if step["source"] == "agent" else step["source"]
    yield chat.message(role, step["message"], step.get("tool_calls"), reasoning_content=step.get("reasoning_content"))
    calls = step.get("tool_calls") or []
    only_call = calls[0].get("tool_call_id") if len(calls) == 1 else None
    for result in dig(step, "observation.results") or ():
        call = result.get("source_call_id") or only_call
        if call or result.get("content"):
            yield chat.message("tool" if call else "user", result.get("content") or "", tool_call_id=call)


def _tokens(trial: Object, steps: list[Object]) -> Object:
    names = ("prompt_token_ids", "completion_token_ids", "logprobs")
    if detail := dig(trial, "agent_result.rollout_details.0"):
        turns = range(len(detail.get(names[0]) or ()))
        found = [[dig(detail, f"{name}.{turn}") for name in names] for turn in turns]
    else:
        found = [[dig(step, f"metrics.{name}") for name in names] for step in steps if step["source"] == "agent"]
    return chat.token_lists((prompt, completion, logprobs) for prompt, completion, logprobs in found)


def _record(context: Context, trial: Object, folder: str) -> Imported:
    stages = trial.get("step_results") or []
    raised = [part["exception_info"] for part in (trial, *stages) if part.get("exception_info")]
    # As in Harbor, one step's failure spoils the grade even if another step only ran out of budget.
    fault = min(raised, key=lambda each: each["exception_type"] in ENDINGS, default=None)
    reason = fault["exception_type"] if fault else "completed"
    log_folders = [f"{folder}/steps/{basename(stage['step_name'])}/agent" for stage in stages] or [f"{folder}/agent"]
    steps = [step for logs in log_folders for step in _steps(logs, context)]
    usage = [trial["agent_result"]] if trial.get("agent_result") else [stage.get("agent_result") for stage in stages]
    rewards = dig(trial, "verifier_result.rewards")
    model = "/".join(filter(None, (dig(trial, f"agent_info.model_info.{part}") for part in ("provider", "name"))))
    model = model or dig(trial, "config.agent.model_name")
    fields = {
        "trajectory_id": trial.get("id") or trial["trial_name"],
        "termination_reason": reason,
        "reward": _reward(rewards, context.request.scorer),
        "run_id": dig(trial, "config.job_id") or run_named_after(dirname(folder)),
        "environment": trial.get("source"),
        "task_id": trial["task_name"],
        # One job may run several agents and models on each task.
        "group_id": ":".join(filter(None, (dig(trial, "agent_info.name"), model))) or None,
        "model": model,
        "output_tokens": total(dig(each, "n_output_tokens") for each in usage),
        "input_tokens": total(dig(each, "n_input_tokens") for each in usage),
        "error": fault and f"{reason}: {fault.get('exception_message')}",
        "reward_components": rewards or None,
        "messages": [message for step in steps for message in _messages(step)] or None,
        **_tokens(trial, steps),
    }
    return context.record(trial, fields, _CONFIGURATION), ENDINGS.get(reason, "error")


def read(context: Context) -> Iterator[Rollout]:
    here = dirname(context.file.path)
    for row, value in context.values:
        if isinstance(value, dict) and TRIALS.is_summary(value):
            if not value.get("trial_results"):
                context.passed_over = "a Harbor summary that lists no trials"
                continue
            trials = unpacked([(row, value)], "trial_results")
            yield from converted(trials, lambda one: [_record(context, one, f"{here}/{basename(one['trial_name'])}")])
        else:
            yield from converted([(row, value)], lambda trial: [_record(context, trial, here)])
