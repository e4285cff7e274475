"""One agent's part of a rollout: the messages and tokens that it read and wrote."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import ToolCall, UnknownShape
from pipeline.conversations.replies import Reply, as_data
from pipeline.conversations.sequences import TokenSequence, token_fields
from pipeline.conversations.turns import SequenceBuilder
from pipeline.errors import Refused
from pipeline.live.recorder.endings import LastReply
from pipeline.values import plain
from pipeline.vocabulary import Record


class Conversation:
    """The context of a rollout's first agent, or of one delegate."""

    def __init__(self, chain: list[str | None], agent: str | None = None) -> None:
        self.agent = agent
        # The agents that the work has passed through on its way here.
        self.chain = chain
        self.messages: list[Any] = []
        self.tool_calls: list[ToolCall] = []
        self.last_reply = LastReply()
        # Set while a delegate's unfinished reply is the last word, with no reply here since.
        self.delegates_last_reply: LastReply | None = None
        # Whether the last thing that happened is a reply that asked for nothing more.
        self.has_answered = False
        self._builder = SequenceBuilder()
        # What was observed since the last reply. A whole prompt, if one comes, takes its place.
        self._observed_ids: list[int] = []
        self._observed_a_message = False
        # None until the first reply.
        self._replies_have_ids: bool | None = None

    @property
    def deciding_reply(self) -> LastReply:
        """The reply that decides the ending, if nothing follows."""
        return self.delegates_last_reply or self.last_reply

    def observe(self, message: Any, token_ids: Sequence[int] = ()) -> None:
        """Add what the model only reads."""
        for each in message if isinstance(message, list) else [message]:
            if each is not None:
                self.messages.append({"role": "user", "content": each} if isinstance(each, str) else as_data(each))
                self._observed_a_message = True
        self._observed_ids += _as_list(token_ids) or ()
        self.has_answered = False

    def with_tokens(
        self,
        reply: Reply,
        prompt_ids: Sequence[int] | None,
        token_ids: Sequence[int] | None,
        logprobs: Sequence[float] | None,
    ) -> Reply:
        """The reply with the harness's token lists in place of its own, and without ids that can't be trained on."""
        given_ids = _as_list(token_ids)
        given_logprobs = _as_list(logprobs)
        prompt = _as_list(prompt_ids) or _as_list(reply.prompt_ids)
        sampled = given_ids or _as_list(reply.token_ids)
        if given_ids == [] and reply.is_empty:  # As when a request is aborted before its first token.
            sampled = []
        if given_logprobs and len(given_logprobs) != len(sampled or ()):
            raise Refused(
                f"{len(given_logprobs)} logprobs came with {len(sampled or ())} token_ids. Give one for each."
            )
        if _as_list(prompt_ids) and sampled is None and reply.messages:
            raise Refused("prompt_ids came with a reply that has no token ids. Pass token_ids= too.")
        reply = replace(
            reply,
            output_tokens=len(sampled) if reply.output_tokens is None and sampled is not None else reply.output_tokens,
            prompt_ids=prompt,
            token_ids=sampled,
            logprobs=given_logprobs or _as_list(reply.logprobs),
        )
        # Some servers send ids unasked. Without their prompt, only the message is of use.
        has_context = prompt or self._observed_ids or self._replies_have_ids
        if reply.messages and not given_ids and not has_context:
            return replace(reply, token_ids=None)
        return reply

    def add_reply(self, reply: Reply) -> None:
        """Add the model's turn. One that would leave a gap in the tokens is refused."""
        self._refuse_gaps(reply)
        if reply.token_ids:
            if reply.prompt_ids:
                self._builder.add_prompt(reply.prompt_ids)
            else:
                self._builder.add_context(self._observed_ids)
            self._builder.add_reply(reply.token_ids, reply.logprobs)
            self._observed_ids = []
            self._observed_a_message = False
        if reply.token_ids or reply.output_tokens != 0:
            self._replies_have_ids = bool(reply.token_ids)
        self.messages += reply.messages
        self.tool_calls = [call for each in _converted(reply.messages) for call in each.get("tool_calls") or ()]
        self.has_answered = not self.tool_calls

    def finish_sequences(self) -> list[TokenSequence]:
        """The token sequences, with what was observed after the last reply. Call it once."""
        self._builder.add_context(self._observed_ids)
        return self._builder.sequences()

    def _refuse_gaps(self, reply: Reply) -> None:
        """A token list with a turn missing would train the replies without what they answered."""
        if reply.token_ids and self._observed_a_message and not (reply.prompt_ids or self._observed_ids):
            raise Refused(
                "Some turns have token_ids and some have none: this reply's prompt has no ids. "
                "Pass prompt_ids= to reply(), or token_ids= to observe()."
            )
        wrote_tokens = bool(reply.token_ids) or reply.output_tokens != 0
        if wrote_tokens and self._replies_have_ids not in (None, bool(reply.token_ids)):
            raise Refused("Some turns have token_ids and some have none. Give them to every reply(), or to none.")


def payload_of(lead: Conversation, delegates: Sequence[Conversation]) -> Record:
    """A record's messages, its delegates' messages, and the token sequences of them all."""
    payload: Record = {"messages": _converted(lead.messages)}
    spoke = [delegate for delegate in delegates if delegate.messages]
    if spoke:
        payload["delegates"] = [{"agent": each.agent, "messages": _converted(each.messages)} for each in spoke]
    sequences = [sequence for each in (lead, *delegates) for sequence in each.finish_sequences()]
    sequences = [each for each in sequences if each.trains] or sequences[:1]
    if sequences:
        payload |= token_fields(sequences)
        payload["input_tokens"] = sum((each.loss_mask or []).count(0) for each in sequences)
    return payload


def _converted(messages: list[Any]) -> list[Any]:
    """Messages in Admit's form. Those of an unknown shape stay as they are, since a record must not be lost."""
    try:
        return list(to_messages(messages))
    except UnknownShape:
        return list(messages)


def _as_list(values: Any) -> list[Any] | None:
    """A list from a list, an array, a tensor or tinker's `ModelInput`."""
    if values is None:
        return None
    listed = list(values.to_ints() if hasattr(values, "to_ints") else plain(values))
    if listed and isinstance(plain(listed[0]), list | tuple):
        raise Refused("These token ids or logprobs are a batch of lists. Pass this rollout's one list, as in ids[0].")
    return listed
