"""What a model's response says, in whichever form a client gives it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pipeline.values import plain


class Reply(NamedTuple):
    message: dict[str, Any] | None
    finish_reason: str | None
    output_tokens: int | None
    # Set when the Trajectory platform has ended the run.
    platform_reason: str | None


def _get(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


def read_reply(response: Any) -> Reply:
    if isinstance(response, str):
        return Reply({"role": "assistant", "content": response}, None, None, None)
    response = plain(response)
    choice = (_get(response, "choices") or [response])[0]
    said = _get(choice, "message") or choice
    parts = {key: value for key in ("content", "reasoning_content", "tool_calls") if (value := _get(said, key))}
    counts = (_get(response, "usage", name) for name in ("completion_tokens", "output_tokens"))
    is_message = parts or _get(said, "role")
    # OpenAI's Responses API has no finish reason, and names the cause of an incomplete reply instead.
    incomplete = "length" if _get(response, "incomplete_details", "reason") == "max_output_tokens" else None
    return Reply(
        {"role": "assistant", "content": ""} | parts if is_message else None,
        _get(choice, "finish_reason") or _get(choice, "stop_reason") or incomplete,
        next((count for count in counts if count is not None), None),
        _get(response, "metadata", "trajectory_termination_reason"),
    )
