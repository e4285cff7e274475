"""Records' conversations, fetched from a run's input."""

from collections.abc import Sequence

from pipeline.analysis.database import Database
from pipeline.config.policy import Policy
from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import Message, UnknownShape
from pipeline.errors import Refused
from pipeline.sources.request import dig
from pipeline.vocabulary import Record
from pipeline.wording import place_of


def conversation_of(record: Record | None, policy: Policy) -> list[Message]:
    """A fetched record's messages in Admit's form, from where `input.columns` says they are. Empty if it has none.

    Raises `UnknownShape` if they are in no form that Admit knows.
    """
    path = policy.input.columns.get("messages", "messages")
    return to_messages(dig(record, path)) if record and path else []


def fetch_conversations(database: Database, decisions: Sequence[Record]) -> list[list[Message]]:
    """The conversation of each of these rows of `decisions`. Refuses if the input is gone or has changed."""
    from pipeline.runs.records import Place

    records = database.reader.fetch(Place(row["source"], row["row"]) for row in decisions)
    conversations = []
    for row, record in zip(decisions, records, strict=True):
        try:
            conversations.append(conversation_of(record, database.run.manifest.settings))
        except UnknownShape as error:
            raise Refused(
                f"The messages at {place_of(row)} are in no form that Admit knows: {error}. "
                "The SQL view `records` shows them as they are."
            ) from None
    return conversations
