"""The built-in measures. Each is null for a record that lacks what it is worked out from."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import Message, UnknownShape, text_of
from pipeline.conversations.sequences import TokenFault, sequences_of, stored_sequences

_GRAM = 4


class Payload:
    """What the built-in measures read of one record."""

    def __init__(self, messages: Any, token_fields: Mapping[str, Any]) -> None:
        self._messages = messages
        self.token_fields = token_fields

    @cached_property
    def replies(self) -> list[Message] | None:
        """The model's messages. None if the record has no conversation in a form that Admit knows."""
        if self._messages is None:
            return None
        try:
            return [message for message in to_messages(self._messages) if message["role"] == "assistant"]
        except UnknownShape:
            return None


def turns(payload: Payload) -> int | None:
    """How many messages are the model's."""
    return None if payload.replies is None else len(payload.replies)


def tool_calls(payload: Payload) -> int | None:
    """How many calls of tools the model made."""
    if payload.replies is None:
        return None
    return sum(len(reply.get("tool_calls", ())) for reply in payload.replies)


def sequence_tokens(payload: Payload) -> int | None:
    """The length of the longest token sequence, with its prompt."""
    try:
        stored = stored_sequences(payload.token_fields)
    except TokenFault:
        return None
    return max((len(each.prompt_ids) + len(each.token_ids) for each in stored), default=None)


def repetition(payload: Payload) -> float | None:
    """The share of the model's 4-grams that repeat an earlier one: of its words, or without messages of its tokens.

    A 4-gram lies within one turn, and may repeat one of any earlier turn. With no 4-gram, the share is 0.
    """
    if payload.replies:
        return _repeated_share(map(_words, payload.replies))
    try:
        runs = list(_trained_runs(payload.token_fields))
    except TokenFault:
        return None
    return _repeated_share(runs) if runs or payload.replies is not None else None


def _words(reply: Message) -> list[str]:
    arguments = (call["function"]["arguments"] for call in reply.get("tool_calls", ()))
    return " ".join([reply.get("reasoning_content", ""), text_of(reply["content"]), *arguments]).split()


def _trained_runs(token_fields: Mapping[str, Any]) -> Iterator[list[int]]:
    """Each unbroken run of tokens that train."""
    for sequence in sequences_of(token_fields):
        mask = sequence.loss_mask or []
        start = 0
        for trains, run in groupby(map(bool, mask)):
            end = start + len(list(run))
            if trains:
                yield sequence.token_ids[start:end]
            start = end


def _repeated_share(texts: Iterable[Sequence[Hashable]]) -> float:
    distinct: set[tuple[Hashable, ...]] = set()
    total = 0
    for text in texts:
        distinct.update(zip(*(text[start:] for start in range(_GRAM)), strict=False))
        total += max(len(text) - _GRAM + 1, 0)
    return (total - len(distinct)) / total if total else 0.0


BUILT_IN: dict[str, Callable[[Payload], float | None]] = {
    measure.__name__: measure for measure in (turns, tool_calls, sequence_tokens, repetition)
}
# The others need no conversation to be parsed.
READ_MESSAGES = frozenset({"turns", "tool_calls", "repetition"})
