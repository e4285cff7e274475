"""Conversations as Hugging Face chat templates take them."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast

from pipeline.conversations.messages import Message, Part, ToolCall, from_json_text


class TemplateFunction(TypedDict):
    """The tool that a call names. `arguments` is an object, unless the model wrote something that is not JSON."""

    name: str
    arguments: Any


class TemplateToolCall(TypedDict):
    """One call of a tool, with an `id` only if it had one."""

    id: NotRequired[str]
    type: Literal["function"]
    function: TemplateFunction


class TemplateMessage(TypedDict):
    """A `Message` with no null in it, and with tool arguments as objects."""

    role: str
    content: str | list[Part]
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[TemplateToolCall]]
    tool_call_id: NotRequired[str]
    name: NotRequired[str]


def for_template(messages: Sequence[Message]) -> list[TemplateMessage]:
    """Messages for `apply_chat_template`. Given arguments as text, most templates raise and some quote them twice."""
    return [_template_message(each) for each in messages]


def template_fault(messages: Sequence[Message]) -> str | None:
    """Why a conversation should not be imitated as a template would render it, in words; None if it may be.

    A conversation may end on a call, such as one that submits the answer, but may not go on past one with no result.
    """
    unanswered = 0
    for each in messages:
        if each["role"] == "tool":
            unanswered = max(unanswered - 1, 0)
        elif unanswered:
            return "a conversation that goes on past an unanswered tool call"
        else:
            calls = each.get("tool_calls", ())
            if not all(isinstance(_arguments(call), dict) for call in calls):
                return "a tool call whose arguments are not a JSON object"
            unanswered = len(calls)
    return None


def _arguments(call: ToolCall) -> Any:
    # Some servers give empty text for a tool that takes no arguments.
    return from_json_text(call["function"]["arguments"].strip() or "{}")


def _template_call(call: ToolCall) -> TemplateToolCall:
    function: TemplateFunction = {"name": call["function"]["name"], "arguments": _arguments(call)}
    if call["id"] is None:
        return {"type": "function", "function": function}
    return {"id": call["id"], "type": "function", "function": function}


def _template_message(given: Message) -> TemplateMessage:
    made = cast(TemplateMessage, dict(given))
    made["content"] = given["content"] or ""
    if given["role"] == "developer":  # Few templates know OpenAI's newer name for it.
        made["role"] = "system"
    if "tool_calls" in given:
        made["tool_calls"] = [_template_call(call) for call in given["tool_calls"]]
    return made
