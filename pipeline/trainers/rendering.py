"""Rows for a record that has only messages: its chat template's tokens, of which the model's turns train."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import UnknownShape
from pipeline.conversations.templates import TemplateMessage
from pipeline.conversations.tools import to_tools
from pipeline.errors import Refused
from pipeline.trainers.chat_template import TemplatedConversation, Tokenizer, Unrenderable
from pipeline.trainers.rows import Row, rows_of

_GENERATION_MARKER = re.compile(r"\{%-?\s*generation\s*-?%\}")
# A private-use character, with which no real reply begins.
_OTHER_REPLY: TemplateMessage = {"role": "assistant", "content": "\ue000"}


@dataclass
class _Context:
    """A rendered conversation, and the ranges of its characters that the model wrote."""

    text: str
    replies: list[range]


def has_reply(conversation: Any) -> bool:
    """Whether a record's `messages` are a conversation in which the model says something."""
    try:
        return any(message["role"] == "assistant" for message in to_messages(conversation))
    except UnknownShape:
        return False


def render(conversation: Any, definitions: Any, tokenizer: Tokenizer) -> list[Row]:
    """The rows for a record's `messages` and `tools`; none if the model says nothing in them.

    A template that marks the model's words with `{% generation %}` decides which tokens train. With any other, each
    reply is rendered after the prompt that the template gives for it. Where that prompt rewrites what came before,
    as when it drops earlier reasoning, a new row begins.
    """
    if not getattr(tokenizer, "chat_template", None):
        raise Refused("The tokenizer has no chat template. Set tokenizer.chat_template, or use an instruct model's.")
    try:
        messages = to_messages(conversation)
        tools = to_tools(definitions) or None
    except UnknownShape as error:
        raise Unrenderable(str(error)) from error
    if not any(message["role"] == "assistant" for message in messages):
        return []
    templated = TemplatedConversation(messages, tools, tokenizer)
    templated.check_nothing_is_left_out()
    if _GENERATION_MARKER.search(str(tokenizer.chat_template)) and not templated.malformed_arguments:
        token_ids, loss_mask = templated.marked_tokens()
        return rows_of({"token_ids": token_ids, "loss_mask": loss_mask})
    return [row for context in _contexts(templated) for row in _tokenized(context, tokenizer)]


def _shared_length(one: str, other: str) -> int:
    """The length of the longest text with which both begin."""
    lengths = range(1, len(one) + 1)
    return bisect_left(lengths, True, key=lambda length: not other.startswith(one[:length]))


def _contexts(templated: TemplatedConversation) -> list[_Context]:
    messages = templated.messages
    contexts: list[_Context] = []
    for number, message in enumerate(messages):
        if message["role"] != "assistant":
            continue
        try:
            prompt = templated.text(messages[:number], add_generation_prompt=True)
        except Unrenderable:
            if any(earlier["role"] == "user" for earlier in messages[:number]):
                raise
            # This template has no prompt without a user's turn, so the model can't have written an opening greeting.
            continue
        text = templated.text(messages[: number + 1])
        start = len(prompt)
        if not text.startswith(prompt):
            # Adding the reply changed the prompt's text. The reply then starts where another one would differ.
            with_other_reply = templated.text([*messages[:number], _OTHER_REPLY])
            start = max(_shared_length(text, prompt), _shared_length(text, with_other_reply))
        # The model stops at its end token, so a line break after that is the template's.
        reply = range(start, len(text.rstrip()))
        if contexts and text.startswith(contexts[-1].text[: contexts[-1].replies[-1].stop]):
            contexts[-1].text = text
            contexts[-1].replies.append(reply)
        else:
            contexts.append(_Context(text, [reply]))
    return contexts


def _tokenized(context: _Context, tokenizer: Tokenizer) -> list[Row]:
    encoded = tokenizer(context.text, add_special_tokens=False, return_offsets_mapping=True)
    if "offset_mapping" not in encoded:
        raise Refused("This tokenizer doesn't say where its tokens lie in the text. Load its fast version.")
    starts, ends = np.array(encoded["offset_mapping"]).T
    trains = np.zeros(len(starts), bool)
    for reply in context.replies:
        trains |= (ends > reply.start) & (starts < reply.stop)
    return rows_of({"token_ids": np.array(encoded["input_ids"]), "loss_mask": trains})
