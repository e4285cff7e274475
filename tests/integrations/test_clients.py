"""The Recorder on the real response classes of openai, anthropic, tinker and trajectory-sdk. No request is made."""

import json
from contextlib import suppress
from typing import get_args

import anthropic.types
import httpx2
import numpy as np
import openai
import pytest
import tinker.types
from anthropic.types.beta import BetaStopReason
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response
from trajectory.types.inference.chat_completion_response import ChatCompletionResponse

from pipeline import Recorder, Refused

USAGE = {"prompt_tokens": 2, "completion_tokens": 7, "total_tokens": 9}
HEADER = {"id": "r", "created": 0, "model": "m"}
CALL = {"id": "c1", "type": "function", "function": {"name": "ls", "arguments": '{"path": "/"}'}}
SAID = {"role": "assistant", "content": "Looking.", "reasoning_content": "Think.", "tool_calls": [CALL]}


def chat(finish_reason, kind=ChatCompletion, **more):
    choice = {"index": 0, "finish_reason": finish_reason, "message": SAID} | more.pop("choice", {})
    return kind.model_validate(HEADER | {"object": "chat.completion", "choices": [choice], "usage": USAGE} | more)


def responses(status, **more):
    text = {"type": "output_text", "text": "Looking.", "annotations": []}
    output = [
        {"type": "reasoning", "id": "t", "summary": [{"type": "summary_text", "text": "Think."}]},
        {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]},
        {"type": "function_call", "call_id": "c1", **CALL["function"]},
    ]
    # As the client builds it, which doesn't ask for every field of `usage`.
    return Response.construct(object="response", status=status, output=output, usage={"output_tokens": 7}, **more)


def claude(stop_reason):
    content = [
        {"type": "thinking", "thinking": "Think.", "signature": "sealed"},
        {"type": "text", "text": "Looking."},
        {"type": "tool_use", "id": "c1", "name": "ls", "input": {"path": "/"}},
    ]
    fields = {"id": "r", "type": "message", "role": "assistant", "model": "m", "content": content}
    return anthropic.types.Message.construct(
        **fields, stop_reason=stop_reason, usage={"input_tokens": 2, "output_tokens": 7}
    )


def recorded(response, **options):
    with Recorder().rollout() as rollout:
        rollout.observe("Go.")
        run_tools = rollout.reply(response, **options)
        return run_tools, json.loads(json.dumps(rollout.complete(1)))


@pytest.mark.parametrize(
    "response",
    [chat("tool_calls"), chat("tool_calls", ChatCompletionResponse), responses("completed"), claude("tool_use")],
    ids=lambda response: type(response).__name__,
)
def test_every_client_gives_the_same_record(response):
    run_tools, record = recorded(response)
    assert (run_tools, record["termination_reason"], record["output_tokens"]) == (True, "ENV_DONE", 7)
    assert record["messages"] == [{"role": "user", "content": "Go."}, SAID]
    rollout = Recorder().rollout()
    rollout.reply(response)
    assert rollout.tool_calls == [CALL]


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (chat("length"), "TRUNCATION"),
        (chat("content_filter"), "content_filter_blocked"),
        (chat("abort", ChatCompletionResponse), "CANCELLED"),
        (
            chat("stop", ChatCompletionResponse, metadata={"trajectory_termination_reason": "trajectory_cancelled"}),
            "LIMIT_REACHED",
        ),
        (responses("incomplete", incomplete_details={"reason": "max_output_tokens"}), "TRUNCATION"),
        (responses("incomplete", incomplete_details={"reason": "content_filter"}), "content_filter_blocked"),
        (responses("cancelled"), "CANCELLED"),
        (responses("failed", error={"code": "server_error", "message": "Down"}), "ERROR"),
        (claude("max_tokens"), "TRUNCATION"),
        (claude("model_context_window_exceeded"), "TRUNCATION"),
        (claude("pause_turn"), "TRUNCATION"),
        (claude("refusal"), "content_filter_blocked"),
        (
            anthropic.types.ErrorResponse.construct(type="error", error={"type": "api_error", "message": "Down"}),
            "ERROR",
        ),
    ],
)
def test_unfinished_replies(response, reason):
    run_tools, record = recorded(response)
    assert (run_tools, record["termination_reason"]) == (False, reason)
    assert (record["reward"], record.get("error")) == ((None, "Down") if reason == "ERROR" else (1, None))


def test_every_stop_reason_of_anthropics_is_known():
    finished = {reason for reason in get_args(BetaStopReason) if recorded(claude(reason))[0]}
    assert finished == {"end_turn", "stop_sequence", "tool_use"}


def test_unfinished_objects_are_refused():
    choice = {"index": 0, "delta": {"content": "Lo"}, "finish_reason": None}
    chunk = ChatCompletionChunk.model_validate(HEADER | {"object": "chat.completion.chunk", "choices": [choice]})
    for response in (chunk, responses("in_progress"), claude(None)):
        with pytest.raises(Refused):
            recorded(response)


@pytest.mark.parametrize(
    ("kind", "message", "code", "has_answered", "reason"),
    [
        (openai.BadRequestError, "Too long", "context_length_exceeded", False, "TRUNCATION"),
        (anthropic.BadRequestError, "prompt is too long: 201000 tokens", None, False, "TRUNCATION"),
        (openai.BadRequestError, "Unknown parameter", None, False, "ERROR"),
        (openai.BadRequestError, "The judge's prompt is too long", None, True, "ERROR"),
    ],
)
def test_a_context_overflow_that_the_client_raises_is_a_cut_off(kind, message, code, has_answered, reason):
    answer = httpx2.Response(400, request=httpx2.Request("POST", "http://127.0.0.1/"))
    with suppress(kind), Recorder().rollout() as rollout:
        rollout.reply("4" if has_answered else chat("tool_calls"))
        raise kind(message, response=answer, body={"code": code})
    assert rollout.record["termination_reason"] == reason


def test_anthropics_conversation_can_be_sent_back_and_is_recorded_in_one_form():
    rollout = Recorder().rollout()
    rollout.reply(claude("tool_use"))
    rollout.observe({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "etc"}]})
    assert rollout.messages[0]["content"][0] == {"type": "thinking", "thinking": "Think.", "signature": "sealed"}
    assert rollout.complete(1)["messages"] == [SAID, {"role": "tool", "content": "etc", "tool_call_id": "c1"}]


def with_vllms_fields_in_chat():
    tokens = [{"token": "x", "logprob": logprob, "top_logprobs": []} for logprob in (-1, -2)]
    choice = {"token_ids": [3, 4], "stop_reason": 17, "logprobs": {"content": tokens}}
    return chat("length", choice=choice, prompt_token_ids=[1, 2]), {}


def with_vllms_fields_in_completions():
    choice = {"index": 0, "text": "hm", "finish_reason": "length", "logprobs": {"token_logprobs": [-1, -2]}}
    choice |= {"token_ids": [3, 4], "prompt_token_ids": [1, 2]}
    return Completion.model_validate(HEADER | {"object": "text_completion", "choices": [choice]}), {}


def from_tinker():
    arrays = {"tokens_np": np.array([3, 4], np.int32), "logprobs_np": np.array([-1, -2], np.float32)}
    sequence = tinker.types.SampledSequence(stop_reason="length", sequence_id="s", **arrays)
    return tinker.types.SampleResponse([sequence]), {"prompt_ids": tinker.types.ModelInput.from_ints([1, 2])}


@pytest.mark.parametrize("make", [with_vllms_fields_in_chat, with_vllms_fields_in_completions, from_tinker])
def test_tokens_and_logprobs(make):
    response, options = make()
    _, record = recorded(response, **options)
    names = ("termination_reason", "token_ids", "loss_mask", "logprobs")
    assert [record[name] for name in names] == ["TRUNCATION", [1, 2, 3, 4], [0, 0, 1, 1], [0, 0, -1, -2]]


def test_tinkers_tokens_without_their_prompt_are_refused():
    with pytest.raises(Refused, match="prompt_ids="):
        recorded(from_tinker()[0])
