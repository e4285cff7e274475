"""verifiers 0.4 and prime-rl: an episode a line, with a trace for each agent that took part."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname

from pipeline.sources.files import InputFile
from pipeline.sources.importers import chat
from pipeline.sources.importers.common import Context, Imported, Object, Rollout, converted, run_named_after, total
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending

NAME = "verifiers"
# For traces that are `ok`, where any other stop condition is `done`. Those that are not are errors.
ENDINGS: dict[str, Ending] = {
    "agent_timeout": "timeout",
    "setup_timeout": "error",
    "finalize_timeout": "error",
    "scoring_timeout": "error",
    "max_turns": "truncation",
    "max_input_tokens": "truncation",
    "max_output_tokens": "truncation",
    "max_total_tokens": "truncation",
    "compaction_failed": "truncation",
    "length": "truncation",
}
_CONFIGURATION = ("agent.config", "agent.runtime", "calls.sampling")
# prime-rl's two layouts: a folder a step, and one stream.
_STEP_FILE = re.compile(r"(?P<run>.*?)(?:/rollouts)?/step_\d+/(?P<work>train|eval)/(?:all|effective)/traces\.jsonl")
_STREAM_FILE = re.compile(r"(?P<run>.*)/monitors/file/traces/stream(?:/\d+)?\.jsonl")
_RUN_FILE = re.compile(r"(?:monitors|configs?|control|logs|wandb|checkpoints|weights|broadcasts)/|[^/]*metrics\.jsonl")


def recognises(first: Object) -> bool:
    return isinstance(first.get("traces"), list) and "ok" in first


def _place_in_run(path: str) -> re.Match[str] | None:
    return _STEP_FILE.match(path) or _STREAM_FILE.match(path)


def _is_step_file_of(work: str, path: str) -> bool:
    return bool((place := _STEP_FILE.match(path)) and place["work"] == work)


def side_files(files: list[InputFile]) -> Iterator[tuple[InputFile, str]]:
    places = {file.path: place for file in files if "traces" in file.path and (place := _place_in_run(file.path))}
    training = {place["run"] for path, place in places.items() if _is_step_file_of("train", path)}
    folders = {dirname(path) for path in places}
    runs = {place["run"] for place in places.values()}
    runs |= {dirname(run) for run in runs if basename(run) == "run_default"}
    for file in files if places else ():
        folder = dirname(file.path)
        if file.path not in places:
            if any(file.path.startswith(f"{run}/") and _RUN_FILE.match(file.path, len(run) + 1) for run in runs):
                yield file, "a prime-rl log, index or configuration"
        elif _is_step_file_of("eval", file.path) and places[file.path]["run"] in training:
            yield file, "evaluation rollouts of a training run"
        elif basename(folder) == "effective" and f"{dirname(folder)}/all" in folders:
            yield file, "repeats rollouts that are in all/"


def _how_it_ended(episode: Object, trace: Object) -> tuple[str, Ending, str | None]:
    """Reason, ending and error. `errors` also lists retries that recovered, so only `ok` tells a failure."""
    stop = trace.get("stop_condition")
    for part in (trace, episode):
        if part and not part["ok"]:
            last = (part.get("errors") or [{}])[-1]
            own_word = stop if part is trace and stop and stop.endswith("error") else last.get("type")
            return own_word or "error", "error", f"{last.get('type')}: {last.get('message')}" if last else None
    if stop in ENDINGS:
        return stop, ENDINGS[stop], None
    answered = [call for call in trace.get("calls", ()) if not call.get("error")]
    reason = "length" if dig(answered, "-1.finish_reason") == "length" else stop or "completed"
    return reason, ENDINGS.get(reason, "done"), None


def _last_branch(nodes: list[Object]) -> list[Object]:
    branch, index = [], len(nodes) - 1
    while index >= 0:
        branch.append(nodes[index])
        parent = nodes[index].get("parent")
        if parent is not None and parent >= index:
            raise ValueError("a node comes before its parent")
        index = -1 if parent is None else parent
    return branch[::-1]


def _tokens(branch: list[Object]) -> Object:
    ids: list[int] = []
    mask: list[int] = []
    logprobs: list[float] = []
    for node in branch:
        flags, sampled = node.get("mask", ()), node.get("logprobs", ())
        ids += node.get("token_ids", ())
        mask += map(int, flags)
        if len(sampled) == sum(flags):
            remaining = iter(sampled)
            logprobs += (next(remaining) if flag else 0.0 for flag in flags)
    return chat.token_fields(ids, mask, logprobs)


def _grades(trace: Object) -> Object:
    rewards = trace.get("rewards") or {}
    graded = rewards and None not in rewards.values()
    return {
        "reward": sum(each["score"] * each.get("weight", 1.0) for each in rewards.values()) if graded else None,
        "reward_components": {name: each and each["score"] for name, each in rewards.items()} or None,
    }


def _record(context: Context, episode: Object, trace: Object, run_id: str) -> Imported:
    reason, ending, error = _how_it_ended(episode, trace)
    branch = _last_branch(trace.get("nodes", []))
    # Agents with different parts in an episode are not attempts at the same thing.
    agent = dig(trace, "agent.name")
    group = (dig(episode, "group.id"), None if agent == "agent" else agent)
    written = total(dig(call, "usage.completion_tokens") for call in trace.get("calls", ()))
    task = episode["task"]
    fields = {
        "trajectory_id": trace.get("id") or episode.get("id"),
        "termination_reason": reason,
        **_grades(trace),
        "run_id": dig(episode, "run.id") or run_id,
        "environment": dig(episode, "env.name") or dig(episode, "env.id") or None,
        "step": dig(episode, "run.work.step"),
        "task_id": task.get("key") or task.get("hash") or dig(task, "data.idx"),
        "group_id": "/".join(filter(None, group)) or None,
        "model": dig(trace, "agent.config.model") or dig(trace, "calls.0.model"),
        "policy_step": dig(episode, "run.work.policy.start"),
        "token_budget": dig(trace, "agent.config.max_output_tokens") or dig(trace, "agent.config.sampling.max_tokens"),
        "output_tokens": trace.get("num_output_tokens") or None if written is None else written,
        "input_tokens": trace.get("num_input_tokens") or None,
        "error": error,
        "messages": [chat.tidied(node["message"]) for node in branch] or None,
        **_tokens(branch),
    }
    shared = {
        f"episode_{name}" if name in trace else name: value
        for name, value in episode.items()
        if name != "traces" and value != trace.get(name)
    }
    return context.record(shared | trace, fields, _CONFIGURATION), ending


def read(context: Context) -> Iterator[Rollout]:
    path = context.file.path
    place = _place_in_run(path)
    run_id = run_named_after(place["run"] if place else dirname(path))
    wants_evaluation = _is_step_file_of("eval", path)

    def convert(episode: Object) -> Iterator[Imported]:
        if dig(episode, "run.work.type") == "eval" and not wants_evaluation:
            context.note("Evaluation episodes of a prime-rl training run were passed over, so that they can't train.")
            return
        trained = [trace for trace in episode["traces"] if dig(trace, "agent.trainable") is not False]
        if len(trained) < len(episode["traces"]):
            context.note("Traces of agents that are marked as not trainable, such as judges, were passed over.")
        # An episode that failed before any trace still counts as a failure.
        for trace in trained or ([] if episode["ok"] and episode["traces"] else [{}]):
            yield _record(context, episode, trace, run_id)

    return converted(context.values, convert)
