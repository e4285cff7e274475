"""verifiers 0.4 and prime-rl: an episode a line, with a trace for each agent that took part."""

import re
from collections import defaultdict
from collections.abc import Iterator
from posixpath import basename, dirname

from pipeline.conversations.chat import to_messages
from pipeline.conversations.overflow import is_context_overflow
from pipeline.conversations.sequences import TokenSequence, token_fields
from pipeline.conversations.tools import to_tools
from pipeline.conversations.usage import CallUsage, TokenCounts, token_counts, total
from pipeline.sources.files import InputFile
from pipeline.sources.importers import Converted, ImportContext, ImportedRow, Importer, Listing, convert_each
from pipeline.sources.importers.ids import run_ids
from pipeline.sources.importers.listing import lines_of, plain_name
from pipeline.sources.importers.rows import Termination
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending, Record

# For traces that are `ok`, where any other stop condition is `done`. Those that are not are errors.
_ENDINGS: dict[str, Ending] = {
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


class VerifiersTraces(Importer):
    """Reads `traces.jsonl`, alone or in a prime-rl run."""

    name = "verifiers"

    def recognises(self, first: Record) -> bool:
        """An episode, with its `traces`."""
        return isinstance(first.get("traces"), list) and "ok" in first

    def select(self, listing: Listing) -> None:
        """Pass over a prime-rl run's side files, and give each job's traces one `run_id`."""
        found = {file.path: _prime_rl_run(file) for file in listing.files if "traces" in file.path}
        runs = {path: run for path, run in found.items() if run is not None}
        if runs:
            _pass_over_side_files(listing, runs)
        by_job = defaultdict(list)
        for file in listing.files:
            if file.path in runs or plain_name(file) == "traces.jsonl":
                by_job[runs.get(file.path, dirname(file.path))].append(file)
        jobs = list(by_job.values())
        for files, run_id in zip(jobs, run_ids(self.name, jobs, lines_of), strict=True):
            for file in files:
                listing.set_run_id(file, run_id)

    def read(self, context: ImportContext) -> Iterator[ImportedRow]:
        """One record for each trainable trace, and one for an episode that failed without any."""
        run_id = context.run_id(self.name)
        wants_evaluation = _work_of(context.file.path) == "eval"

        def convert(episode: Record) -> Iterator[Converted]:
            if dig(episode, "run.work.type") == "eval" and not wants_evaluation:
                context.note("Evaluation episodes of a prime-rl training run were passed over, so that none trains.")
                return
            traces = episode["traces"]
            trainable = [trace for trace in traces if dig(trace, "agent.trainable") is not False]
            if len(trainable) < len(traces):
                context.note("Traces of agents that are marked as not trainable, such as judges, were passed over.")
            if not trainable and not (episode["ok"] and traces):
                # An episode that failed before it had a trace still counts as a failure.
                trainable = [{}]
            for trace in trainable:
                yield _convert(context, episode, trace, run_id)

        return convert_each(context.rows, convert)


def _prime_rl_run(file: InputFile) -> str | None:
    """The folder of the prime-rl run that a file holds traces of."""
    found = _STEP_FILE.match(file.path) or _STREAM_FILE.match(file.path)
    return found["run"] if found else None


def _work_of(path: str) -> str | None:
    """`train` or `eval`, for a step's file."""
    found = _STEP_FILE.match(path)
    return found["work"] if found else None


def _pass_over_side_files(listing: Listing, run_of: dict[str, str]) -> None:
    training_runs = {run for path, run in run_of.items() if _work_of(path) == "train"}
    trace_folders = set(map(dirname, run_of))
    runs = set(run_of.values())
    runs |= {dirname(run) for run in runs if basename(run) == "run_default"}
    for file in listing.files:
        folder = dirname(file.path)
        if file.path not in run_of:
            if any(file.path.startswith(f"{run}/") and _RUN_FILE.match(file.path, len(run) + 1) for run in runs):
                listing.pass_over(file, "a prime-rl log, index or configuration")
        elif _work_of(file.path) == "eval" and run_of[file.path] in training_runs:
            listing.pass_over(file, "evaluation rollouts of a training run")
        elif basename(folder) == "effective" and f"{dirname(folder)}/all" in trace_folders:
            listing.pass_over(file, "repeats rollouts that are in all/")


def _convert(context: ImportContext, episode: Record, trace: Record, run_id: str) -> Converted:
    outcome = _outcome(episode, trace)
    nodes = trace.get("nodes", [])
    branches = _branches(nodes)
    last_branch = [nodes[index] for index in branches[-1]] if branches else []
    # Agents with different parts in an episode are not attempts at the same thing.
    agent = dig(trace, "agent.name")
    group = (dig(episode, "group.id"), None if agent == "agent" else agent)
    task = episode["task"]
    fields = {
        "trajectory_id": trace.get("id") or episode.get("id"),
        "termination_reason": outcome.reason,
        **_grades(trace),
        "run_id": dig(episode, "run.id") or run_id,
        "environment": dig(episode, "env.name") or dig(episode, "env.id") or None,
        "step": dig(episode, "run.work.step"),
        "task_id": task.get("key") or task.get("hash") or dig(task, "data.idx"),
        "group_id": "/".join(filter(None, group)) or None,
        "model": dig(trace, "agent.config.model") or dig(trace, "calls.0.model"),
        "policy_step": dig(episode, "run.work.policy.start"),
        "token_budget": dig(trace, "agent.config.max_output_tokens") or dig(trace, "agent.config.sampling.max_tokens"),
        **_counts(trace),
        "error": outcome.error,
        "messages": to_messages([node["message"] for node in last_branch]) or None,
        "tools": to_tools(dig(last_branch, "0.tools") or trace.get("tools")) or None,
        **token_fields(_sequences(nodes, branches)),
    }
    of_episode = {
        f"episode_{name}" if name in trace else name: value
        for name, value in episode.items()
        if name != "traces" and value != trace.get(name)
    }
    return Converted(context.record(of_episode | trace, fields, left_out=_CONFIGURATION), outcome.ending)


def _described(error: Record) -> str | None:
    return f"{error.get('type')}: {error.get('message')}" if error else None


def _outcome(episode: Record, trace: Record) -> Termination:
    """`errors` also lists retries that recovered, so only `ok` tells a failure."""
    stop = trace.get("stop_condition")
    # A harness ends cleanly when the context is full, and only its last call shows why.
    last_call_error = _described(dig(trace, "calls.-1.error") or {})
    if stop not in _ENDINGS and is_context_overflow(last_call_error or ""):
        return Termination("context_overflow", "truncation", last_call_error)
    if trace and not trace["ok"]:
        error = dig(trace, "errors.-1") or {}
        reason = stop if stop and stop.endswith("error") else error.get("type")
        return Termination(reason or "error", "error", _described(error))
    if not episode["ok"]:
        error = dig(episode, "errors.-1") or {}
        return Termination(error.get("type") or "error", "error", _described(error))
    if stop in _ENDINGS:
        return Termination(stop, _ENDINGS[stop])
    answered = [call for call in trace.get("calls", ()) if not call.get("error")]
    if dig(answered, "-1.finish_reason") == "length":
        return Termination("length", "truncation")
    return Termination(stop or "completed", "done")


def _grades(trace: Record) -> Record:
    rewards = trace.get("rewards") or {}
    is_graded = bool(rewards) and None not in rewards.values()
    return {
        "reward": sum(each["score"] * each.get("weight", 1.0) for each in rewards.values()) if is_graded else None,
        "reward_components": {name: each and each["score"] for name, each in rewards.items()} or None,
    }


def _counts(trace: Record) -> TokenCounts:
    usages = [call["usage"] for call in trace.get("calls", ()) if call.get("usage")]
    counts = token_counts(
        CallUsage(total([each.get("prompt_tokens"), each.get("cached_input_tokens")]), each.get("completion_tokens"))
        for each in usages
    )
    # verifiers' own count knows which branch each call is on.
    counts["input_tokens"] = trace.get("num_input_tokens") or counts["input_tokens"]
    if counts["output_tokens"] is None:
        counts["output_tokens"] = trace.get("num_output_tokens") or None
    return counts


def _branches(nodes: list[Record]) -> list[list[int]]:
    """The indexes of the nodes on each path from a root to a leaf, in the order of the leaves."""
    parents = [node.get("parent") for node in nodes]
    if any(parent is not None and not 0 <= parent < index for index, parent in enumerate(parents)):
        raise ValueError("a node comes before its parent")
    branches = []
    for leaf in sorted(set(range(len(nodes))) - set(parents)):
        path = [leaf]
        while (parent := parents[path[-1]]) is not None:
            path.append(parent)
        branches.append(path[::-1])
    return branches


def _linked(node: Record, kind: str) -> list[int]:
    return [link["node"] for link in node.get("semantic_parents") or () if link["type"] == kind]


def _sequences(nodes: list[Record], branches: list[list[int]]) -> list[TokenSequence]:
    """A sequence for each branch. As in prime-rl, a node that branches share trains in the first of them only."""
    accepted_summaries = {index for node in nodes for index in _linked(node, "compaction")}
    trained: set[int] = set()
    sequences = []
    for branch in branches:
        leaf = branch[-1]
        # A summary that the harness didn't go on from had no part in the reward.
        if _linked(nodes[leaf], "compaction_attempt") and leaf not in accepted_summaries:
            continue
        sequences.append(_sequence([nodes[index] for index in branch], [index not in trained for index in branch]))
        trained.update(branch)
    with_tokens = [each for each in sequences if each.token_ids]
    return [each for each in with_tokens if each.trains] or with_tokens[:1]


def _sequence(nodes: list[Record], may_train: list[bool]) -> TokenSequence:
    token_ids: list[int] = []
    mask: list[float] = []
    logprobs: list[float | None] = []
    for node, trains in zip(nodes, may_train, strict=True):
        sampled = [int(trains and flag) for flag in node.get("mask", ())]
        token_ids += node.get("token_ids", ())
        mask += sampled
        # A node has log-probabilities for its sampled tokens only.
        given = node.get("logprobs") or ()
        remaining = iter(given if len(given) == sum(sampled) else ())
        logprobs += [next(remaining, None) if flag else 0.0 for flag in sampled]
    has_logprobs = any(node.get("logprobs") for node in nodes)
    return TokenSequence(token_ids, mask, logprobs if has_logprobs else None)


IMPORTER = VerifiersTraces()
