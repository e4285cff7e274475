"""Admit's message form: OpenAI's chat messages, with the model's reasoning in `reasoning_content`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NotRequired, TypedDict

from pipeline.values import plain

# One piece of a message that holds more than text, such as `{"type": "image_url", "image_url": {"url": ...}}`.
Part = Mapping[str, Any]
Content = str | list[Part] | None


class UnknownShape(ValueError):
    """A value is not a message or a tool in any form that Admit knows."""


class Function(TypedDict):
    """The tool that a call names, and its arguments as the JSON text that the model wrote."""

    name: str
    arguments: str


class ToolCall(TypedDict):
    """One call of a tool. Its result is the `tool` message whose `tool_call_id` is this `id`."""

    id: str | None
    type: Literal["function"]
    function: Function


class Message(TypedDict):
    """One turn of a conversation. An optional key is absent unless it has a value."""

    role: str
    content: Content
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]


def from_json_text(value: Any) -> Any:
    """The value that JSON text holds. Anything else, other text too, is returned as it is."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON text."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def as_mapping(value: Any, what: str) -> Mapping[str, Any]:
    """The fields of a dict, a client's pydantic object or JSON text. `what` names the value in the error."""
    if type(value) is dict:
        return value
    fields = from_json_text(plain(value))
    if not isinstance(fields, Mapping):
        raise UnknownShape(f"{what} must be an object, not {repr(value)[:40]}")
    return fields


def as_list(value: Any, what: str) -> list[Any]:
    """The items of a list, an array or JSON text; none for a null. `what` names the value in the error."""
    if type(value) is list:
        return value
    items = from_json_text(plain(value))
    if items is None:
        return []
    if not isinstance(items, list | tuple):
        raise UnknownShape(f"{what} must be a list, not {repr(value)[:40]}")
    return list(items)


def tool_call(call_id: str | None, name: str, arguments: Any) -> ToolCall:
    """A call in Admit's form. `arguments` may be an object, JSON text or None."""
    text = "{}" if arguments is None else as_text(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def message(
    role: str,
    content: Content,
    *,
    reasoning: str | None = None,
    tool_calls: Iterable[ToolCall] = (),
    tool_call_id: str | None = None,
    name: str | None = None,
) -> Message:
    """A message in Admit's form, without the optional keys that are empty."""
    made: Message = {"role": role, "content": content}
    if reasoning:
        made["reasoning_content"] = reasoning
    calls = list(tool_calls)
    if calls:
        made["tool_calls"] = calls
    if tool_call_id:
        made["tool_call_id"] = tool_call_id
    if name:
        made["name"] = name
    return made


def text_of(content: Content) -> str:
    """The text of a message's content, without its images or other parts."""
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


def merged(first: Message, second: Message) -> Message:
    """Two pieces of one turn of the model, as one message."""
    texts = (text_of(first["content"]), text_of(second["content"]))
    thoughts = (first.get("reasoning_content"), second.get("reasoning_content"))
    return message(
        "assistant",
        "\n".join(filter(None, texts)),
        reasoning="\n".join(filter(None, thoughts)),
        tool_calls=[*first.get("tool_calls", ()), *second.get("tool_calls", ())],
    )
