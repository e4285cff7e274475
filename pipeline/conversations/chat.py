"""Any tool's or client's messages, in Admit's form: OpenAI chat and its dialects, Anthropic's, and Responses items."""

from collections.abc import Mapping
from typing import Any

from pipeline.conversations import response_items
from pipeline.conversations.content import split_content
from pipeline.conversations.messages import (
    Message,
    ToolCall,
    UnknownShape,
    as_list,
    as_mapping,
    from_json_text,
    merged,
    message,
    tool_call,
)

_ROLES = ("user", "assistant", "system", "tool")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def to_messages(conversation: Any) -> list[Message]:
    """A conversation in Admit's form, without logging fields. A conversation in that form already is unchanged.

    It may be a list of dicts or of a client's objects, JSON text, or None for no messages. The number of messages may
    change: Anthropic's tool results become `tool` messages, and the Responses items of one turn become one message.
    Raises `UnknownShape` for anything else.
    """
    messages: list[Message] = []
    follows_item = False
    for entry in as_list(conversation, "messages"):
        given = as_mapping(entry, "a message")
        is_item = not given.get("role")
        # Most messages are only a role and text, and this is several times faster.
        if len(given) == 2 and type(given.get("content")) is str and given.get("role") in _ROLES and not follows_item:
            messages.append({"role": given["role"], "content": given["content"]})
            continue
        try:
            made = _from_item(given) if is_item else _from_chat(given)
        except (KeyError, TypeError, AttributeError) as error:
            raise UnknownShape(f"a message is not laid out as its client writes it ({error!r})") from None
        if not made:
            continue
        same_speaker = bool(messages) and messages[-1]["role"] == made[0]["role"] == "assistant"
        if same_speaker and (is_item or follows_item):
            made[0] = merged(messages.pop(), made[0])
        messages += made
        follows_item = is_item
    return messages


def to_tool_calls(calls: Any) -> list[ToolCall]:
    """Tool calls in Admit's form, from a list or a single call, as objects or JSON text."""
    if not calls:
        return []
    calls = from_json_text(calls)
    if isinstance(calls, Mapping):
        calls = [calls]
    return [_tool_call(as_mapping(call, "a tool call")) for call in as_list(calls, "tool_calls")]


def _tool_call(call: Mapping[str, Any]) -> ToolCall:
    call_id = call.get("id") or call.get("tool_call_id")
    custom = call.get("custom")
    if custom:  # Its input is free text.
        return tool_call(call_id, custom["name"], {"input": custom.get("input")})
    function = call.get("function")
    named = function if isinstance(function, Mapping) else call
    name = named.get("name") or call.get("function_name") or (function if isinstance(function, str) else "")
    arguments = named.get("arguments")
    return tool_call(call_id, name, named.get("args") if arguments is None else arguments)


def _from_item(item: Mapping[str, Any]) -> list[Message]:
    made = response_items.from_item(item)
    return [] if made is None else [made]


def _from_chat(given: Mapping[str, Any]) -> list[Message]:
    """The results of tools that the message holds, then the message itself unless it held nothing else."""
    split = split_content(given.get("content"))
    if split.tool_results and not split.content:
        return split.tool_results
    thoughts = split.thoughts or [_reasoning(given)]
    # `function_call` and the role `function` are OpenAI's older names.
    calls = to_tool_calls(given.get("tool_calls") or given.get("function_call"))
    made = message(
        "tool" if given["role"] == "function" else given["role"],
        split.content or given.get("refusal") or split.content,
        reasoning="\n".join(filter(None, thoughts)),
        tool_calls=calls or split.tool_calls,
        tool_call_id=given.get("tool_call_id"),
        name=given.get("name"),
    )
    return [*split.tool_results, made]


def _reasoning(given: Mapping[str, Any]) -> str:
    for name in _REASONING_FIELDS:
        thought = given.get(name)
        if thought and isinstance(thought, str):
            return thought
    return ""
