"""Harbor: `<job>/<trial>/result.json`, with the conversation in `agent/trajectory.json`."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname
from typing import Any, NamedTuple

from pipeline.conversations import atif
from pipeline.conversations.sequences import TokenFields, token_fields
from pipeline.conversations.tools import to_tools
from pipeline.conversations.turns import SequenceBuilder
from pipeline.conversations.usage import CallUsage, TokenCounts, from_sums, token_counts, total
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Unusable, convert_each
from pipeline.sources.importers.context import NO_RESULT
from pipeline.sources.importers.rows import SourceRow, Termination, items_of
from pipeline.sources.importers.trials import TrialImporter, TrialLayout
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending, Record
from pipeline.wording import setting

# By exception type, whatever Harbor says of the grade.
_ENDINGS: dict[str, Ending] = {
    "AgentTimeoutError": "timeout",
    "ContextWindowExceededError": "truncation",
    "ContextLengthExceededError": "truncation",
    "OutputTokenExceededError": "truncation",
    "OutputLengthExceededError": "truncation",
    "CancelledError": "discarded",
}
# Before `reward_valid`, these were the only other exceptions known to be the model's doing. A non-zero exit code is
# not among them, since API outages were filed under it.
_REFUSALS = ("AgentSafetyRefusalError", "ContentPolicyViolationError")
# As in Harbor, one step's failure spoils the grade even if another step only ran out of budget.
_WORST_FIRST: tuple[Ending, ...] = ("error", "discarded", "timeout", "truncation", "done")
_TURN_LIMITS = ("max_turns", "max_episodes", "episodes")

_LAYOUT = TrialLayout(
    tool="Harbor",
    importer="harbor",
    result_file="result.json",
    is_trial=lambda result: result.keys() >= {"task_name", "trial_name"},
    is_summary=lambda result: result.keys() >= {"n_total_trials", "stats"},
    summary_list="trial_results",
    marks=(b'"task_name"', b'"n_total_trials"'),
    second_field="task_name",
    job_ids={"result.json": "id"},
    job_files=("config.json", "lock.json"),
    depth=1,
    max_depth=1,
    trial_name=re.compile(r".+__\w+"),
    log_folders=frozenset({"agent", "user-agent", "verifier", "artifacts", "steps"}),
    start_files=("config.json", "lock.json", "exception.txt", "trial.log"),
    is_start=lambda config: config.keys() >= {"task", "trial_name"},
)


class _AgentRun(NamedTuple):
    """One run of the agent: a whole trial's, or one step's of a multi-step trial."""

    result: Record
    steps: list[Record]
    # The steps of sub-agents that have trajectories of their own.
    delegated: list[list[Record]]
    tools: Any

    @property
    def turns(self) -> list[Record]:
        return [step for step in self.steps if atif.is_model_turn(step) and not atif.is_sidechain(step)]


class Harbor(TrialImporter):
    """Reads trials' results, job summaries, and the folders of trials that have no result."""

    name = "harbor"
    layout = _LAYOUT

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for a trial's file or folder, or one for each trial that a summary lists."""
        here = dirname(context.file.path)
        run_id = context.run_id(self.name)

        def from_own_file(trial: Record) -> Iterator[Converted]:
            yield _convert(context, trial, here, run_id)

        def from_summary(trial: Record) -> Iterator[Converted]:
            yield _convert(context, trial, f"{here}/{basename(trial['trial_name'])}", run_id)

        if context.file.hints.importer:
            yield from convert_each([SourceRow(1, {})], lambda _: [_without_result(context, run_id)])
        for each in context.rows:
            if not isinstance(each.value, dict) or not _LAYOUT.is_summary(each.value):
                yield from convert_each([each], from_own_file)
            elif each.value.get("trial_results"):
                yield from convert_each(items_of(each.value, "trial_results"), from_summary)
            else:
                context.passed_over = "a Harbor summary that lists no trials"


def _without_result(context: ImportContext, run_id: str) -> Converted:
    """The record of a trial that has only started, or that died. Its configuration says what it was to be."""
    folder = _LAYOUT.folder_of(context.file)
    config = context.companion_object(f"{folder}/config.json")
    task = dig(config, "task.name") or basename(dig(config, "task.path") or "") or basename(folder).rpartition("__")[0]
    trial = {
        "trial_name": basename(folder),
        "task_name": task,
        "source": dig(config, "task.source"),
        "agent_info": {"name": dig(config, "agent.name")},
        "config": config,
    }
    job = context.companion_object(context.companions.path_of(context.file.hints.companions[0]), ["finished_at"])
    if job.get("finished_at"):
        outcome = Termination(NO_RESULT, "error", "The job has finished, and this trial wrote no result.")
    else:
        outcome = Termination(None, None)
    return _convert(context, trial, folder, run_id, outcome)


def _convert(
    context: ImportContext, trial: Record, folder: str, run_id: str, outcome: Termination | None = None
) -> Converted:
    runs = _agent_runs(context, trial, folder)
    outcome = outcome or _outcome(trial, runs)
    rewards = dig(trial, "verifier_result.rewards")
    model = _model(trial)
    fields = {
        "trajectory_id": trial.get("id") or trial["trial_name"],
        "termination_reason": outcome.reason,
        "reward": _reward(rewards, context.request.scorer),
        "status": "running" if outcome.reason is None else None,
        "run_id": dig(trial, "config.job_id") or run_id,
        "environment": trial.get("source"),
        "task_id": trial["task_name"],
        # One job may run several agents and models on each task.
        "group_id": ":".join(filter(None, (dig(trial, "agent_info.name"), model))) or None,
        "model": model,
        **_counts(runs),
        "error": outcome.error,
        "reward_components": rewards or None,
        "messages": [message for run in runs for message in atif.to_messages(run.steps)] or None,
        "tools": to_tools(runs[0].tools) or None,
        **_tokens(runs),
    }
    return Converted(context.record(trial, fields, left_out=["config"]), outcome.ending)


def _model(trial: Record) -> Any:
    parts = (dig(trial, f"agent_info.model_info.{part}") for part in ("provider", "name"))
    return "/".join(filter(None, parts)) or dig(trial, "config.agent.model_name")


def _reward(rewards: Record | None, chosen: str | None) -> Any:
    if not rewards:
        return None
    name = chosen or (next(iter(rewards)) if len(rewards) == 1 else "reward")
    if name not in rewards:
        suggestion = setting("input.scorer", next(iter(rewards)))
        raise Unusable(f"its rewards are {', '.join(rewards)}, and none is {name}; choose one, as in {suggestion}")
    return rewards[name]


def _agent_runs(context: ImportContext, trial: Record, folder: str) -> list[_AgentRun]:
    stages = trial.get("step_results")
    if not stages:
        return [_agent_run(context, trial, f"{folder}/agent")]
    return [_agent_run(context, stage, f"{folder}/steps/{basename(stage['step_name'])}/agent") for stage in stages]


def _agent_run(context: ImportContext, result: Record, log_folder: str) -> _AgentRun:
    """What an agent logged, through any files that continue the first."""
    parts: dict[str, Record] = {}
    name = "trajectory.json"
    while name and name not in parts:
        parts[name] = context.companion_object(f"{log_folder}/{name}")
        name = basename(parts[name].get("continued_trajectory_ref") or "")
    first, *later = parts.values()
    steps = [*first.get("steps", ()), *(step for part in later for step in _own_steps(part))]
    delegated = [_own_steps(each) for part in parts.values() for each in part.get("subagent_trajectories") or ()]
    return _AgentRun(result.get("agent_result") or {}, steps, delegated, dig(first, "agent.tool_definitions"))


def _own_steps(trajectory: Record) -> list[Record]:
    return [step for step in trajectory.get("steps", ()) if not step.get("is_copied_context")]


def _outcome(trial: Record, runs: list[_AgentRun]) -> Termination:
    parts = (trial, *(trial.get("step_results") or ()))
    outcomes = [_raised(trial, part["exception_info"]) for part in parts if part.get("exception_info")]
    if any(_used_up_turns(trial, run) for run in runs):
        outcomes.append(Termination("max_turns", "truncation"))
    return min(outcomes, key=lambda each: _WORST_FIRST.index(each.ending), default=Termination("completed", "done"))


def _raised(trial: Record, exception: Record) -> Termination:
    kind = exception["exception_type"]
    grade_stands = trial.get("reward_valid")
    if grade_stands is None:
        grade_stands = kind in _REFUSALS and bool(dig(trial, "verifier_result.rewards"))
    ending = _ENDINGS.get(kind, "done" if grade_stands else "error")
    return Termination(kind, ending, f"{kind}: {exception.get('exception_message')}")


def _used_up_turns(trial: Record, run: _AgentRun) -> bool:
    """Agents raise nothing at their turn limit. One that finished on its last turn was not cut off."""
    limit = next(filter(None, (dig(trial, f"config.agent.kwargs.{name}") for name in _TURN_LIMITS)), None)
    if limit is None:
        return False
    turns = run.turns
    episodes = dig(run.result, "metadata.n_episodes")
    if episodes is None:
        return len(turns) >= int(limit) and bool(turns[-1].get("tool_calls"))
    # terminus-2 ends once the model has said twice in a row that it has finished.
    claims = [dig(turn, "tool_calls.-1.function_name") == atif.COMPLETION_CALL for turn in turns[-2:]]
    return bool(episodes >= int(limit) and claims != [True, True])


def _conversations(run: _AgentRun) -> list[list[Record]]:
    """The steps of the main agent, and then of its sub-agents."""
    main = [step for step in run.steps if not atif.is_sidechain(step)]
    return [main, [step for step in run.steps if atif.is_sidechain(step)], *run.delegated]


def _counts(runs: list[_AgentRun]) -> TokenCounts:
    """Harbor's own sums where it has them, and what was read once from the usage of each call."""
    calls = [atif.usage_of(steps) for run in runs for steps in _conversations(run)]
    if not any(calls):
        calls = [_lengths(detail) for run in runs for detail in run.result.get("rollout_details") or ()]
    by_call = token_counts(*calls)
    summed = from_sums(
        billed=total(run.result.get("n_input_tokens") for run in runs),
        written=total(run.result.get("n_output_tokens") for run in runs),
        calls=sum(len(run.turns) for run in runs),
    )
    return {
        "output_tokens": by_call["output_tokens"] if summed["output_tokens"] is None else summed["output_tokens"],
        "input_tokens": by_call["input_tokens"] or summed["input_tokens"],
        "billed_input_tokens": summed["billed_input_tokens"] or by_call["billed_input_tokens"],
    }


def _logged_calls(detail: Record) -> list[Record]:
    """The calls in one of `rollout_details`, which has a list for each field, as a step's `metrics` would give them."""
    count = len(detail.get("prompt_token_ids") or ())
    names = ("prompt_token_ids", "completion_token_ids", "logprobs")
    # A list with a call missing can't be matched to the others.
    whole = [name for name in names if len(detail.get(name) or ()) == count]
    return [{name: detail[name][index] for name in whole} for index in range(count)]


def _lengths(detail: Record) -> list[CallUsage]:
    calls = _logged_calls(detail)
    return [CallUsage(len(call["prompt_token_ids"]), len(call.get("completion_token_ids", ()))) for call in calls]


def _tokens(runs: list[_AgentRun]) -> TokenFields:
    builder = SequenceBuilder()
    for run in runs:
        calls = [call for detail in run.result.get("rollout_details") or () for call in _logged_calls(detail)]
        if not calls:
            calls = [step["metrics"] for steps in _conversations(run) for step in steps if step.get("metrics")]
        for call in calls:
            builder.add_turn(call.get("prompt_token_ids"), call.get("completion_token_ids"), call.get("logprobs"))
    return token_fields(builder.sequences())


IMPORTER = Harbor()
