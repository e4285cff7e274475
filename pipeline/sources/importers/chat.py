"""Conversations in the form that exports take: OpenAI chat messages, and aligned token lists."""

import json
from collections.abc import Iterable
from typing import Any

from pipeline.sources.importers.common import Object


def from_text(value: Any) -> Any:
    """The value that JSON text holds. Anything else stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _tool_call(given: Any) -> Any:
    call = from_text(given)
    if not isinstance(call, dict):
        return given
    inner = call["function"] if isinstance(call.get("function"), dict) else call
    name = inner.get("name") or call.get("function_name") or call.get("function")
    function = {"name": name, "arguments": as_text(inner.get("arguments", {}))}
    return {"id": call.get("id", call.get("tool_call_id")), "type": "function", "function": function}


def message(role: str, content: Any, tool_calls: Any = None, **optional: Any) -> Object:
    """One message. Tool calls may be in any tool's spelling, or JSON text."""
    if calls := from_text(tool_calls):
        optional["tool_calls"] = [_tool_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    return {"role": role, "content": content} | {name: value for name, value in optional.items() if value}


def tidied(given: Object) -> Object:
    """A message that is nearly in OpenAI form already."""
    optional = {name: given.get(name) for name in ("tool_calls", "tool_call_id", "name", "reasoning_content")}
    return message(given["role"], given.get("content"), **optional)


def token_lists(turns: Iterable[tuple[Any, Any, Any]]) -> Object:
    """The token fields, from each turn's prompt ids, completion ids and log-probabilities.

    Empty unless each prompt continues the turns before it: otherwise no one sequence is what the model saw.
    """
    ids: list[int] = []
    mask: list[int] = []
    logprobs: list[float] = []
    for prompt, completion, sampled in turns:
        if not prompt or completion is None or prompt[: len(ids)] != ids:
            return {}
        read = len(prompt) - len(ids)
        ids = prompt + completion
        mask += [0] * read + [1] * len(completion)
        if sampled and len(sampled) == len(completion):
            logprobs += [0.0] * read + sampled
    return token_fields(ids, mask, logprobs)


def token_fields(ids: list[int], mask: list[int], logprobs: list[float]) -> Object:
    if not ids or len(mask) != len(ids):
        return {}
    return {"token_ids": ids, "loss_mask": mask, "logprobs": logprobs if len(logprobs) == len(ids) else None}
