"""Every client's messages and tools come out in one form."""

import json

import pytest

from pipeline.conversations.chat import to_messages
from pipeline.conversations.messages import UnknownShape
from pipeline.conversations.templates import for_template, template_fault
from pipeline.conversations.tools import to_tools

ARGUMENTS = '{"a": 1, "b": 2.0}'
CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": ARGUMENTS}}
OURS = [
    {"role": "user", "content": "Add."},
    {"role": "assistant", "content": "Adding.", "reasoning_content": "Easy.", "tool_calls": [CALL]},
    {"role": "tool", "content": "3", "tool_call_id": "c1"},
    {"role": "assistant", "content": "3"},
]
SHAPES = {
    "ours": OURS,
    "json text": json.dumps(OURS),
    "logged chat": [
        OURS[0] | {"tool_calls": None, "timestamp": 1},
        {
            "role": "assistant",
            "content": "Adding.",
            "reasoning": "Easy.",
            "tool_calls": [json.dumps({"id": "c1", "name": "add", "arguments": {"a": 1, "b": 2.0}})],
        },
        OURS[2] | {"content": 3},
        OURS[3] | {"usage": {"prompt_tokens": 9}},
    ],
    "anthropic": [
        {"role": "user", "content": [{"type": "text", "text": "Add.", "cache_control": {"type": "ephemeral"}}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Easy.", "signature": "x"},
                {"type": "redacted_thinking", "data": "x"},
                {"type": "text", "text": "Adding."},
                {"type": "tool_use", "id": "c1", "name": "add", "input": {"a": 1, "b": 2.0}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "3"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "3"}]},
    ],
    "responses": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Add."}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Easy."}]},
        {"type": "web_search_call", "id": "w", "status": "completed"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Adding."}]},
        {"type": "function_call", "id": "fc", "call_id": "c1", "name": "add", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "c1", "output": "3"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "3"}]},
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_shape_gives_the_same_messages(shape):
    assert to_messages(SHAPES[shape]) == OURS


def test_two_replies_in_a_row_stay_two():
    assert to_messages([OURS[3], OURS[3]]) == [OURS[3], OURS[3]]


def test_images_stay_parts():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    (made,) = to_messages([{"role": "user", "content": [image, {"type": "text", "text": "What?"}]}])
    assert made["content"] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
        {"type": "text", "text": "What?"},
    ]


@pytest.mark.parametrize("value", ["hello", [1], [{"content": "x"}], [{"role": "assistant", "tool_calls": [7]}]])
def test_anything_else_is_refused(value):
    with pytest.raises(UnknownShape):
        to_messages(value)


def test_templates_get_arguments_as_objects_and_no_nulls():
    (made,) = for_template(to_messages([{"role": "assistant", "content": None, "tool_calls": [CALL]}]))
    assert made["content"] == ""
    assert json.dumps(made["tool_calls"][0]["function"]["arguments"]) == ARGUMENTS


def test_only_the_last_call_may_go_unanswered():
    assert template_fault(OURS) is None
    assert template_fault(OURS[:2]) is None
    assert "unanswered" in template_fault([*OURS[:2], OURS[3]])
    assert "unanswered" in template_fault([OURS[1] | {"tool_calls": [CALL, CALL]}, *OURS[2:]])


def test_arguments_that_are_not_json_are_a_fault():
    broken = CALL | {"function": {"name": "add", "arguments": '{"a": '}}
    assert "not a JSON object" in template_fault([OURS[1] | {"tool_calls": [broken]}])


def test_each_shape_gives_the_same_tools():
    schema = {"type": "object", "properties": {"a": {"type": "number"}}}
    named = {"name": "add", "description": "Adds."}
    ours = {"type": "function", "function": named | {"parameters": schema}}
    given = [ours, named | {"type": "function", "parameters": schema}, named | {"input_schema": schema}]
    assert to_tools([*given, {"type": "web_search"}]) == [ours] * 3
    assert to_tools(json.dumps(given)) == [ours] * 3
