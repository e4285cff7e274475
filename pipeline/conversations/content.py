"""A message's content, which clients give as text or as a list of typed parts (Anthropic's "blocks")."""

from dataclasses import dataclass, field
from typing import Any

from pipeline.conversations.messages import Content, Message, Part, ToolCall, as_mapping, as_text, message, tool_call
from pipeline.values import plain

_TEXT_TYPES = frozenset({"text", "input_text", "output_text", "refusal"})
# Ciphertext, and the work of tools that the provider runs itself: no harness answers those calls.
_HIDDEN_TYPES = frozenset({"redacted_thinking", "server_tool_use", "mcp_tool_use"})


@dataclass
class SplitContent:
    """A message's content, apart from the reasoning, tool calls and tool results that its parts held."""

    content: Content
    thoughts: list[str] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_results: list[Message] = field(default_factory=list)


def split_content(given: Any) -> SplitContent:
    """Sort the parts of any client's content. What is left becomes plain text if every part is text."""
    if given is None or isinstance(given, str):
        return SplitContent(given)
    given = plain(given)
    if not isinstance(given, list | tuple) or not all(map(_is_part, given)):
        # A tool's result is often bare data, which the model read as JSON.
        return SplitContent(as_text(given))

    split = SplitContent(None)
    shown: list[Part] = []
    for part in (as_mapping(each, "a part of a message") for each in given):
        kind = part["type"]
        if kind in ("thinking", "reasoning"):
            split.thoughts.append(_thought(part))
        elif kind == "tool_use" and "input" in part:
            split.tool_calls.append(tool_call(part.get("id"), part.get("name", ""), part["input"]))
        elif kind == "tool_result":
            result = split_content(part.get("content")).content or ""
            split.tool_results.append(message("tool", result, tool_call_id=part.get("tool_use_id")))
        elif kind not in _HIDDEN_TYPES and not kind.endswith("_tool_result"):
            shown.append(part)
    split.content = _joined(shown)
    return split


def _is_part(value: Any) -> bool:
    kind = value.get("type") if isinstance(value, dict) else getattr(value, "type", None)
    return isinstance(kind, str)


def _thought(part: Part) -> str:
    # A redacted thought is ciphertext, of which only the summary can be read.
    names = ("summary",) if part.get("redacted") else ("thinking", "reasoning", "text")
    return next((as_text(part[name]) for name in names if part.get(name)), "")


def _joined(parts: list[Part]) -> Content:
    standard = [_standard_part(part) for part in parts]
    if any(part["type"] != "text" for part in standard):
        return standard
    # These are pieces of one running text, cut where a citation begins or ends.
    is_running_text = any(part["type"] == "output_text" or part.get("citations") for part in parts)
    separator = "" if is_running_text else "\n"
    return separator.join(part["text"] for part in standard)


def _standard_part(part: Part) -> Part:
    """Text and images in OpenAI's chat form. Any other part stays as it is, less the nulls that a table gave it."""
    if part["type"] in _TEXT_TYPES:
        return {"type": "text", "text": as_text(part.get("text") or part.get("refusal") or "")}
    url = _image_url(part)
    if url:
        return {"type": "image_url", "image_url": {"url": url}}
    return {name: value for name, value in part.items() if value is not None}


def _image_url(part: Part) -> str | None:
    if part["type"] == "input_image":
        return part.get("image_url")
    source = part.get("source")
    if part["type"] != "image" or not isinstance(source, dict):
        return None
    if source.get("data"):
        return f"data:{source.get('media_type')};base64,{source['data']}"
    return source.get("url")
