"""verifiers 0.1: `results.jsonl` beside `metadata.json`, in its three layouts."""

import re
from collections.abc import Iterator
from posixpath import dirname
from typing import Any

from pipeline.sources.importers import chat
from pipeline.sources.importers.common import (
    UNRECORDED,
    Context,
    Imported,
    Object,
    Rollout,
    converted,
    digest,
    run_named_after,
)
from pipeline.sources.request import dig
from pipeline.vocabulary import Ending

NAME = "verifiers"
# Environments invent stop conditions, and any other is `done`. Any other error is `error`.
ENDINGS: dict[str, Ending] = {
    "has_error": "error",
    "timeout_reached": "timeout",
    "OverlongPromptError": "truncation",
    "prompt_too_long": "truncation",
    "max_total_completion_tokens_reached": "truncation",
    "turn_truncated": "truncation",
}
_CONFIGURATION = ("sampling_args", "env_args", "client", "client_config")
_NOT_METRICS = {"id", "example_id", "reward", "answer", "advantage", "generation_ms", "scoring_ms", "total_ms"}
_BUDGETS = ("sampling_args.max_tokens", "sampling_args.max_completion_tokens", "max_tokens")


def recognises(first: Object) -> bool:
    has_id = "example_id" in first or first.keys() >= {"id", "task"}
    return has_id and first.keys() >= {"prompt", "completion", "reward"}


def _messages(value: Any, role: str) -> list[Object]:
    return [chat.message(role, value)] if isinstance(value, str) else [chat.tidied(each) for each in value or ()]


def _error_text(error: Any) -> str | None:
    if isinstance(error, dict):
        error = error.get("error_chain_repr") or error.get("error") or error
    return None if error is None else chat.as_text(error)


def _how_it_ended(output: Object, model_turns: int) -> tuple[str | None, Ending | None]:
    if (error := output.get("error")) is not None:
        name = re.match(r"\w+Error\b", str(dig(error, "error", error)))
        reason = dig(error, "error") or (name[0] if name else "has_error")
        return reason, ENDINGS.get(reason, "error")
    stop = output.get("stop_condition")
    if stop in ENDINGS:
        return stop, ENDINGS[stop]
    # A single-turn environment is one with a limit of one turn.
    if stop == "max_turns_reached" and model_turns > 1:
        return stop, "truncation"
    if output.get("is_truncated"):
        return "turn_truncated", "truncation"
    if stop is None and output.get("is_completed") is False:
        return None, None
    return stop or UNRECORDED, "done"


def _metrics(output: Object) -> Any:
    if "metrics" in output:
        return output["metrics"] or None
    return {name: value for name, value in output.items() if type(value) is float and name not in _NOT_METRICS} or None


def _tokens(output: Object) -> Object:
    turns = (dig(step, "tokens") or {} for step in output.get("trajectory") or ())
    return chat.token_lists((t.get("prompt_ids"), t.get("completion_ids"), t.get("completion_logprobs")) for t in turns)


def read(context: Context) -> Iterator[Rollout]:
    folder = dirname(context.file.path)
    metadata = context.object_beside(f"{folder}/metadata.json")
    run_id = run_named_after(folder)
    budget = next(filter(None, (dig(metadata, path) for path in _BUDGETS)), None)

    def convert(output: Object) -> Iterator[Imported]:
        completion = _messages(output["completion"], "assistant")
        reason, ending = _how_it_ended(output, sum(each["role"] == "assistant" for each in completion))
        if reason == UNRECORDED:
            context.note_no_endings("early verifiers")
        task = output.get("example_id")
        if task is None:  # The oldest layout's `id` is a position, which different problems share.
            task = digest(output["prompt"], output.get("answer"), output.get("info"))
        fields = {
            "termination_reason": reason,
            "reward": output.get("reward"),
            "run_id": run_id,
            "environment": output.get("env_name") or metadata.get("env_id") or metadata.get("env"),
            "task_id": str(task),
            "model": metadata.get("model"),
            "token_budget": budget,
            "output_tokens": dig(output, "token_usage.output_tokens"),
            "input_tokens": dig(output, "token_usage.input_tokens"),
            "error": _error_text(output.get("error")),
            "reward_components": _metrics(output),
            "messages": _messages(output["prompt"], "user") + completion,
            **_tokens(output),
        }
        yield context.record(output, fields, _CONFIGURATION, metadata), ending

    return converted(context.values, convert)
