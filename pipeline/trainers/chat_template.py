"""Applying a tokenizer's chat template to one record's conversation, so that nothing in it is lost or rewritten."""

import re
from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Protocol

from pipeline.conversations.messages import Message
from pipeline.conversations.templates import TemplateMessage, for_template
from pipeline.conversations.tools import Tool
from pipeline.sources.json.text import parse
from pipeline.trainers.surrogates import encode_without_surrogates

# Text that no conversation holds and no template escapes, so it can be found again in what a template gives.
_MARKER = "admit5f1c9e"
_STAND_IN = re.compile(rf'\{{\s*"arguments":\s*"{_MARKER}(\d+)x"\s*\}}|{_MARKER}(\d+)x')


class Tokenizer(Protocol):
    """What is used of a Transformers tokenizer."""

    chat_template: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Text as tokens."""
        ...

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        """The conversation as text or as tokens."""
        ...


class Unrenderable(Exception):
    """A conversation is in no known form, or the chat template raised on it or left some of it out."""


def _tokenizable(value: Any) -> Any:
    return parse(encode_without_surrogates(value))


class TemplatedConversation:
    """A conversation and the template that renders it.

    A model in training now and then writes arguments that are not a JSON object, and must learn from that. Templates
    raise on those or quote them, so `messages` has a stand-in for each, and `text` puts the model's words back.
    """

    def __init__(self, messages: list[Message], tools: list[Tool] | None, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._tools = _tokenizable(tools)
        self.messages: list[TemplateMessage] = _tokenizable(for_template(messages))
        self.malformed_arguments: list[str] = []
        for given, made in zip(messages, self.messages, strict=True):
            for written, call in zip(given.get("tool_calls", ()), made.get("tool_calls", ()), strict=True):
                if not isinstance(call["function"]["arguments"], dict):
                    call["function"]["arguments"] = {"arguments": f"{_MARKER}{len(self.malformed_arguments)}x"}
                    self.malformed_arguments.append(_tokenizable(written["function"]["arguments"]))

    def text(self, turns: Sequence[TemplateMessage], *, add_generation_prompt: bool = False) -> str:
        """These turns as the template writes them."""
        text: str = self._apply(turns, tokenize=False, add_generation_prompt=add_generation_prompt)
        if not self.malformed_arguments:
            return text
        return _STAND_IN.sub(lambda found: self.malformed_arguments[int(found[1] or found[2])], text)

    def marked_tokens(self) -> tuple[list[int], list[int]]:
        """The token ids, and the mask that the template's `{% generation %}` markers give. Stand-ins stay in."""
        marked = self._apply(self.messages, tokenize=True, return_dict=True, return_assistant_tokens_mask=True)
        return marked["input_ids"], marked["assistant_masks"]

    def check_nothing_is_left_out(self) -> None:
        """Raise `Unrenderable` unless the template writes every tool call, and every result that a reply follows."""
        probe = deepcopy(self.messages)
        while probe[-1]["role"] != "assistant":
            probe.pop()
        expected: list[tuple[int, str, str]] = []
        for position, message in enumerate(probe):
            for call in message.get("tool_calls", ()):
                call["function"]["name"] = f"{_MARKER}_{len(expected)}_"
                expected.append((position, call["function"]["name"], "a tool call"))
            if message["role"] == "tool":
                message["content"] = result = f"{_MARKER}_{len(expected)}_"
                expected.append((position, result, "a tool's result"))
        whole = self.text(probe) if expected else ""
        for position, marker, what in expected:
            # A template may drop from its history what it did write while that was the last turn.
            if marker not in whole and marker not in self.text(probe[: position + 1]):
                raise Unrenderable(f"the chat template leaves out {what}")

    def _apply(self, turns: Sequence[TemplateMessage], **options: bool) -> Any:
        try:
            return self._tokenizer.apply_chat_template(turns, tools=self._tools, **options)
        except Exception as error:  # A template is a program, and may raise anything.
            raise Unrenderable(f"the chat template raised {error!r}") from error
