"""Items of OpenAI's Responses API, where one turn of the model is several items: reasoning, text and calls."""

from collections.abc import Mapping
from typing import Any

from pipeline.conversations.content import split_content
from pipeline.conversations.messages import Message, UnknownShape, message, tool_call

Item = Mapping[str, Any]

# Bookkeeping of the provider's, which is no turn of the conversation.
_SKIPPED_TYPES = frozenset({"compaction", "item_reference", "mcp_list_tools"})


def from_item(item: Item) -> Message | None:
    """The message for an item that has no `role`. None for bookkeeping, and for a tool that the provider ran."""
    kind = str(item.get("type"))
    if kind == "reasoning":
        texts = item.get("content") or item.get("summary") or ()
        return message("assistant", "", reasoning="\n".join(each["text"] for each in texts))
    if kind.endswith("_call_output"):
        output = split_content(item.get("output")).content or ""
        return message("tool", output, tool_call_id=item.get("call_id"))
    if kind == "function_call" or (kind.endswith("_call") and item.get("call_id")):
        name = item.get("name") or kind.removesuffix("_call")
        return message("assistant", "", tool_calls=[tool_call(item.get("call_id"), name, _arguments(item))])
    if kind.endswith("_call") or kind in _SKIPPED_TYPES:
        return None
    raise UnknownShape(f"a message must have a role, and this one has only {', '.join(map(str, item)) or 'no keys'}")


def _arguments(call: Item) -> Any:
    if call["type"] == "custom_tool_call":  # Its input is free text.
        return {"input": call.get("input")}
    return next((call[name] for name in ("arguments", "action", "operation") if call.get(name) is not None), None)
