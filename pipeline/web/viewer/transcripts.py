"""What a page shows of a record's payload: its conversation, its delegates' and its other fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.analysis.conversation import conversation_of
from pipeline.config.policy import Policy
from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import Content, Message, UnknownShape, as_text, from_json_text
from pipeline.vocabulary import Record

_LONGEST_LIST = 200


@dataclass(frozen=True)
class Delegate:
    """The conversation of an agent to which the rollout delegated work."""

    agent: str
    messages: Sequence[Message]


@dataclass(frozen=True)
class Transcript:
    """A record's payload. `note` says why it has no messages."""

    messages: Sequence[Message] = ()
    delegates: Sequence[Delegate] = ()
    other_fields: Mapping[str, str] = field(default_factory=dict)
    note: str | None = None


def transcript_of(record: Record | None, policy: Policy) -> Transcript:
    """The transcript of a fetched record, which is None if its line couldn't be read."""
    if record is None:
        return Transcript(note="Its line can't be read as a record.")
    note = None
    try:
        messages = conversation_of(record, policy)
    except UnknownShape as error:
        messages = []
        note = f"Its messages can't be read: {error}."
    if not messages and not note:
        note = "It has no messages. Its own page shows its other fields."
    delegates = _delegates(record)
    shown = {"messages": messages, "delegates": delegates}
    fields = {name: _as_shown(value) for name, value in record.items() if value is not None and not shown.get(name)}
    return Transcript(messages, delegates, fields, note)


def shared_start(transcripts: Sequence[Transcript]) -> int:
    """How many messages, before the model's first, are the same in all of two or more conversations."""
    conversations = [each.messages for each in transcripts if each.messages]
    if len(conversations) < 2:
        return 0
    length = 0
    for first, *others in zip(*conversations, strict=False):
        if first["role"] == "assistant" or any(other != first for other in others):
            break
        length += 1
    return length


def text_with_placeholders(content: Content) -> str:
    """A message's text, with an image or any other part named but not shown: nothing is ever fetched."""
    if not isinstance(content, list):
        return content or ""
    return "\n".join(part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in content)


def _delegates(record: Record) -> list[Delegate]:
    """The field that the Recorder writes. Another tool's field of that name is left to `other_fields`."""
    try:
        listed = from_json_text(record.get("delegates")) or ()
        return [Delegate(str(each["agent"]), to_messages(each["messages"])) for each in listed]
    except (UnknownShape, KeyError, TypeError):
        return []


def _as_shown(value: object) -> str:
    if isinstance(value, list) and len(value) > _LONGEST_LIST:
        return f"{len(value):,} items, starting with {as_text(value[:_LONGEST_LIST])}"
    return as_text(value)
