"""A conversation as text for a terminal."""

from collections.abc import Iterator, Sequence

from pipeline.cli.terminal import indented
from pipeline.conversations.messages import Message, text_of


def _lines(text: str) -> list[str]:
    return indented(text.expandtabs(4).splitlines())


def conversation_lines(messages: Sequence[Message]) -> Iterator[str]:
    """Each message under its role. Its text is indented, so that none of it can pass for a heading."""
    for message in messages:
        role = message["role"]
        speaker = f"{role} {message['name']}" if "name" in message else role
        reasoning = message.get("reasoning_content")
        text = text_of(message["content"])
        calls = message.get("tool_calls", ())
        if reasoning:
            yield f"[{speaker}, reasoning]"
            yield from _lines(reasoning)
        if text or not (reasoning or calls):
            yield f"[{speaker}]"
            yield from _lines(text)
        for call in calls:
            yield f"[{speaker}, calls {call['function']['name']}]"
            yield from _lines(call["function"]["arguments"])
