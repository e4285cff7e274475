"""Reading a model's response, in whichever shape its client gives it.

Responses are read by their fields, as objects or as dicts, so no client has to be installed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from types import SimpleNamespace
from typing import Any

from pipeline.conversations.overflow import is_context_overflow
from pipeline.errors import Refused
from pipeline.values import as_json, plain
from pipeline.vocabulary import Record

_MESSAGE_FIELDS = ("content", "reasoning_content", "reasoning", "tool_calls", "function_call", "refusal")
# What OpenAI's API and vLLM's server give in place of minus infinity, which JSON lacks.
_NO_LOGPROB = -9999.0


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What a response says. What it doesn't say is None."""

    # In the client's own form, so that they can be sent back to it.
    messages: list[Record] = field(default_factory=list)
    # The client's word. Text or a bare message, which has no place for one, gets `stop`.
    finish_reason: str | None = None
    error: str | None = None
    output_tokens: int | None = None
    prompt_ids: Sequence[int] | None = None
    token_ids: Sequence[int] | None = None
    logprobs: Sequence[float | None] | None = None
    # Set when the Trajectory platform has ended the rollout.
    platform_reason: str | None = None

    @property
    def is_empty(self) -> bool:
        """Whether the model wrote nothing, as in an error body."""
        has_words = any(value for each in self.messages for name, value in each.items() if name != "role")
        return not (has_words or self.token_ids or self.output_tokens)


def read_reply(response: object) -> Reply:
    """Read a client's response, one of its choices, a message or text. Any other shape is refused."""
    if response is None:
        return Reply(finish_reason="stop")
    if isinstance(response, str):
        return Reply(messages=_text_message(response), finish_reason="stop")
    platform_reason = _get(response, "metadata", "trajectory_termination_reason")
    if platform_reason and not _get(response, "choices"):
        return Reply(platform_reason=platform_reason)
    reply = _read_shape(response)
    return replace(
        reply,
        output_tokens=_first(
            _get(response, "usage", "completion_tokens"), _get(response, "usage", "output_tokens"), reply.output_tokens
        ),
        prompt_ids=_first(reply.prompt_ids, _get(response, "prompt_token_ids")),
        logprobs=None if reply.logprobs is None else [None if each == _NO_LOGPROB else each for each in reply.logprobs],
        platform_reason=platform_reason,
    )


def as_data(value: Any) -> Any:
    """A copy of a client's object as dicts and lists, which later changes to the object don't reach."""
    if isinstance(value, SimpleNamespace):
        value = vars(value)
    elif is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    value = plain(value)
    if isinstance(value, Mapping):
        return {name: as_data(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_data(each) for each in value]
    return value


def _read_shape(response: object) -> Reply:
    if _get(response, "status") is not None and isinstance(_get(response, "output"), list):
        return _read_responses_api(response)
    if _get(response, "choices"):
        return _read_choice(_only_one(response, "choices"))
    if _get(response, "error") or _get(response, "object") == "error":
        return _read_error(_get(response, "error") or response)
    if _get(response, "meta_info") is not None and _get(response, "message") is None:
        return _read_sglang(response)
    if _get(response, "outputs"):
        return _read_choice(_only_one(response, "outputs"))
    if _get(response, "sequences"):
        return _read_tinker(_only_one(response, "sequences"))
    if _get(response, "tokens") is not None and _has(response, "stop_reason"):
        return _read_tinker(response)
    if _has(response, "finish_reason"):
        return _read_choice(response)
    if _is_message(response):
        # Anthropic's response is a message with a `stop_reason`.
        finish_reason = _get(response, "stop_reason") if _has(response, "stop_reason") else "stop"
        return Reply(messages=_chat_message(response), finish_reason=finish_reason)
    raise _unknown_shape(response)


def _read_choice(choice: object) -> Reply:
    """One choice of a chat or completions response, or one output of vLLM's engine."""
    if _has(choice, "delta") or not any(_has(choice, name) for name in ("message", "text", "token_ids", "role")):
        raise _unknown_shape(choice)
    message = choice if _is_message(choice) else _get(choice, "message")
    token_ids = _get(choice, "token_ids")
    logprobs = _read_logprobs(_get(choice, "logprobs"), token_ids)
    if token_ids is None and _get(choice, "meta_info") is not None:
        from_sglang = _read_sglang(choice)
        token_ids = from_sglang.token_ids
        logprobs = from_sglang.logprobs
    error = _get(choice, "error")
    return Reply(
        messages=_text_message(_get(choice, "text")) if message is None else _chat_message(message),
        finish_reason="error" if error else plain(_get(choice, "finish_reason")),
        error=_read_error(error).error if error else None,
        prompt_ids=_get(choice, "prompt_token_ids"),
        token_ids=token_ids,
        logprobs=logprobs,
    )


def _read_logprobs(logprobs: Any, token_ids: Sequence[int] | None) -> Sequence[float | None] | None:
    """The sampled tokens' log-probabilities, from the chat form, the completions form or vLLM's engine."""
    if isinstance(logprobs, Sequence) and token_ids is not None and len(logprobs) == len(token_ids):
        return [
            _get(candidates[token], "logprob") if isinstance(candidates, Mapping) else candidates
            for token, candidates in zip(token_ids, logprobs, strict=True)
        ]
    if _get(logprobs, "content"):
        return [_get(token, "logprob") for token in _get(logprobs, "content")]
    return _get(logprobs, "token_logprobs") or None


def _read_responses_api(response: object) -> Reply:
    """OpenAI's Responses API, which has a status in place of a finish reason."""
    items = as_data(_get(response, "output"))
    finish_reason = _get(response, "status")
    if _get(response, "incomplete_details", "reason") == "content_filter":
        finish_reason = "content_filter"
    texts = [part for item in items if item.get("type") == "message" for part in item.get("content") or ()]
    logprobs = [token["logprob"] for part in texts for token in _get(part, "logprobs") or ()]
    # Servers made for training put the whole call's tokens on its last item.
    last = items[-1] if items else {}
    reply = Reply(
        messages=items,
        finish_reason=finish_reason,
        prompt_ids=last.get("prompt_token_ids"),
        token_ids=last.get("generation_token_ids"),
        logprobs=last.get("generation_log_probs") or logprobs or None,
    )
    if not _get(response, "error"):
        return reply
    failure = _read_error(_get(response, "error"))
    return replace(reply, finish_reason=failure.finish_reason, error=failure.error)


def _read_sglang(response: object) -> Reply:
    """SGLang's own API, which gives each token as (log-probability, id, text)."""
    details = _get(response, "meta_info")
    finish_reason = _get(details, "finish_reason")
    sampled = _get(details, "output_token_logprobs") or ()
    return Reply(
        messages=_text_message(_get(response, "text")),
        finish_reason=_get(finish_reason, "type") or finish_reason,
        output_tokens=_get(details, "completion_tokens"),
        token_ids=[token[1] for token in sampled] or _get(response, "output_ids"),
        logprobs=[token[0] for token in sampled] or None,
    )


def _read_tinker(sequence: object) -> Reply:
    if _get(sequence, "tokens") is None:
        raise _unknown_shape(sequence)
    return Reply(
        finish_reason=_get(sequence, "stop_reason"),
        token_ids=_get(sequence, "tokens"),
        logprobs=_get(sequence, "logprobs"),
    )


def _read_error(error: object) -> Reply:
    """An error body. A prompt that no longer fits the context is a cut-off, and no fault of the server's."""
    text = error if isinstance(error, str) else _get(error, "message") or as_json(error)
    return Reply(finish_reason="length" if is_context_overflow(as_json(as_data(error))) else "error", error=str(text))


def _is_message(value: object) -> bool:
    if _get(value, "role") is not None:
        return _get(value, "role") == "assistant" and any(_has(value, name) for name in _MESSAGE_FIELDS)
    # With no role, any other field could be an unknown client's way of saying that the reply is unfinished.
    return isinstance(value, Mapping) and bool(value) and value.keys() <= set(_MESSAGE_FIELDS)


def _chat_message(message: object) -> list[Record]:
    if isinstance(message, str):
        return _text_message(message)
    said = {name: as_data(_get(message, name)) for name in _MESSAGE_FIELDS if _get(message, name)}
    return [{"role": "assistant", "content": ""} | said]


def _text_message(text: str | None) -> list[Record]:
    return [] if text is None else [{"role": "assistant", "content": text}]


def _only_one(response: object, name: str) -> object:
    samples = _get(response, name)
    if not isinstance(samples, Sequence):
        raise _unknown_shape(response)
    if len(samples) > 1:
        raise Refused(
            f"This response has {len(samples)} {name}, and a rollout takes one. "
            f"Give each of response.{name} to a rollout of its own."
        )
    return samples[0]


def _unknown_shape(response: object) -> Refused:
    names = f" with the fields {', '.join(map(str, response))}" if isinstance(response, Mapping) else ""
    return Refused(
        f"A {type(response).__name__}{names} is not a whole response of a client that Admit knows. "
        "Pass the reply's text or message, with finish_reason= to say how it ended."
    )


def _has(value: object, name: str) -> bool:
    return name in value if isinstance(value, Mapping) else hasattr(value, name)


def _get(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
