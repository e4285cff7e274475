"""A fetched record's conversation."""

from pipeline.config.policy import Policy
from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import Message
from pipeline.sources.request import dig
from pipeline.vocabulary import Record


def conversation_of(record: Record | None, policy: Policy) -> list[Message]:
    """The messages in our own form, from where `input.columns` says they are. Empty if the record has none.

    Raises `UnknownShape` if they are in no form that Admit knows.
    """
    path = policy.input.columns.get("messages", "messages")
    messages = dig(record, path) if record and path else None
    return [] if messages is None else to_messages(messages)
