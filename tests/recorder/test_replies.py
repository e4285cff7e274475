"""`reply()` on each client's shape. The clients' real classes are in tests/integrations/test_clients.py."""

from types import SimpleNamespace

import pytest

from pipeline import Recorder, Refused

CALL = {"id": "c1", "type": "function", "function": {"name": "ls", "arguments": '{"path": "/'}}


def chat(finish_reason, **message):
    return {"choices": [{"finish_reason": finish_reason, "message": {"role": "assistant", "content": "hm"} | message}]}


def sglang(finish_reason):
    details = {"finish_reason": {"type": finish_reason}, "output_token_logprobs": [[-1.0, 3, None], [-2.0, 4, None]]}
    return {"text": "hm", "output_ids": [3, 4], "meta_info": details | {"completion_tokens": 2}}


def recorded(*responses, reason=None, **options):
    with Recorder().rollout() as rollout:
        rollout.observe("Go.")
        answers = [rollout.reply(response, **options) for response in responses]
        return answers[-1], rollout.complete(1, reason)


@pytest.mark.parametrize(
    ("response", "reason", "reward"),
    [
        (chat("length", tool_calls=[CALL]), "TRUNCATION", 1),
        (chat("model_length"), "TRUNCATION", 1),
        ({"role": "assistant", "content": "hm", "stop_reason": "model_context_window_exceeded"}, "TRUNCATION", 1),
        ({"status": "incomplete", "output": [], "incomplete_details": {"reason": "a new one"}}, "TRUNCATION", 1),
        ({"error": {"code": "context_length_exceeded", "message": "Too long."}}, "TRUNCATION", 1),
        (chat("abort", tool_calls=[CALL]), "CANCELLED", 1),
        (sglang("abort"), "CANCELLED", 1),
        ({"status": "cancelled", "output": []}, "CANCELLED", 1),
        (chat("error"), "ERROR", None),
        ({"error": {"message": "Overloaded"}}, "ERROR", None),
        ({"object": "error", "message": "Engine is dead"}, "ERROR", None),
        (chat("content_filter"), "content_filter_blocked", 1),
    ],
)
def test_an_unfinished_reply_runs_no_tools_and_is_the_ending_only_if_last(response, reason, reward):
    run_tools, record = recorded(response)
    assert (run_tools, record["termination_reason"], record["reward"]) == (False, reason, reward)
    run_tools, record = recorded(response, chat("stop"))
    assert (run_tools, record["termination_reason"], record["reward"]) == (True, "ENV_DONE", 1)
    assert "error" not in record


def test_the_harness_can_name_an_interruption_but_not_call_it_done():
    reasons = [recorded(chat("abort"), reason=given)[1]["termination_reason"] for given in ("ENV_DONE", "STALE")]
    assert reasons == ["CANCELLED", "STALE"]


def test_retries_that_use_up_the_turns_are_still_an_outage():
    with Recorder(max_turns=2).rollout() as rollout:
        while rollout.next_turn():
            rollout.reply(chat("error"))
        assert rollout.complete(0)["termination_reason"] == "ERROR"


def test_an_error_body_is_no_turn_and_needs_no_length():
    with Recorder(max_output_tokens=9).rollout() as rollout:
        rollout.reply({"type": "error", "error": {"message": "Overloaded"}})
    assert (rollout.record["error"], rollout.record["messages"]) == ("Overloaded", [])
    assert "turns" not in rollout.record


@pytest.mark.parametrize(
    "response",
    [
        chat("ran_dry"),
        chat(None),
        {"choices": []},
        {"choices": chat("stop")["choices"] * 2},
        {"choices": [{"delta": {"content": "h"}, "finish_reason": "stop"}]},
        {"status": "in_progress", "output": []},
        {"message": {"role": "assistant", "content": "hm"}, "done_reason": "length"},
        {"content": "hm", "truncated": True},
        {"candidates": [{"finishReason": "MAX_TOKENS"}]},
        SimpleNamespace(content="hm", response_metadata={"finish_reason": "length"}),
        ["hm"],
        {},
        7,
    ],
)
def test_an_unknown_shape_or_finish_reason_is_refused_and_never_done(response):
    rollout = Recorder().rollout()
    with pytest.raises(Refused):
        rollout.reply(response)
    record = rollout.complete(1)
    assert (record["termination_reason"], record["reward"], record["messages"]) == ("ERROR", None, [])


def test_the_harness_can_translate_an_unknown_finish_reason():
    assert recorded(chat("ran_dry"), finish_reason="length")[1]["termination_reason"] == "TRUNCATION"


LOGPROBS = {"content": [{"logprob": -1.0}, {"logprob": -2.0}]}
ENGINE_LOGPROBS = [{9: SimpleNamespace(logprob=-0.1), 3: SimpleNamespace(logprob=-1.0)}, {4: {"logprob": -2.0}}]
SAMPLED = {"finish_reason": "stop", "stop_reason": 17, "token_ids": [3, 4]}


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ({"prompt_token_ids": [1, 2], "choices": [SAMPLED | {"message": {"content": "hm"}, "logprobs": LOGPROBS}]}, {}),
        (
            {
                "choices": [
                    SAMPLED | {"text": "hm", "prompt_token_ids": [1, 2], "logprobs": {"token_logprobs": [-1, -2]}}
                ]
            },
            {},
        ),
        (
            SimpleNamespace(
                prompt_token_ids=[1, 2], outputs=[SimpleNamespace(text="hm", logprobs=ENGINE_LOGPROBS, **SAMPLED)]
            ),
            {},
        ),
        (sglang("stop"), {"prompt_ids": [1, 2]}),
        (
            {"choices": [chat("stop")["choices"][0] | {"meta_info": sglang("stop")["meta_info"]}]},
            {"prompt_ids": [1, 2]},
        ),
    ],
    ids=["vllm chat", "vllm completions", "vllm engine", "sglang", "sglang chat"],
)
def test_tokens_come_from_the_response(response, options):
    _, record = recorded(response, **options)
    names = ("token_ids", "loss_mask", "logprobs", "input_tokens", "output_tokens")
    assert [record[name] for name in names] == [[1, 2, 3, 4], [0, 0, 1, 1], [0, 0, -1, -2], 2, 2]
    assert record["messages"][-1] == {"role": "assistant", "content": "hm"}


def test_ids_that_come_unasked_and_without_their_prompt_are_left_out():
    _, record = recorded(sglang("stop"), sglang("stop"))
    assert (record["output_tokens"], len(record["messages"]), "token_ids" in record) == (4, 3, False)


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_reasoning_is_kept(name):
    assert recorded(chat("stop", **{name: "Think."}))[1]["messages"][-1]["reasoning_content"] == "Think."


@pytest.mark.parametrize(("given", "reason"), [(None, "LIMIT_REACHED"), ("MAX_STEPS", "MAX_STEPS")])
def test_the_platforms_stop_signal_is_no_message_and_no_reason(given, reason):
    signal = chat("stop", content="") | {"metadata": {"trajectory_termination_reason": "trajectory_cancelled"}}
    run_tools, record = recorded(signal, reason=given)
    assert (run_tools, record["termination_reason"], len(record["messages"])) == (False, reason, 1)


@pytest.mark.parametrize(
    "lists",
    [
        {"prompt_ids": [1], "token_ids": [2], "logprobs": [-1.0, -2.0]},
        {"prompt_ids": [[1, 2]], "token_ids": [[3]]},
        {"token_ids": [2]},
    ],
)
def test_a_reply_that_is_refused_for_its_tokens_has_not_finished(lists):
    with Recorder().rollout() as rollout:
        rollout.observe("Go.")
        with pytest.raises(Refused):
            rollout.reply("hm", **lists)
        assert rollout.complete(1)["termination_reason"] == "ERROR"


def test_an_abort_before_the_first_token():
    run_tools, record = recorded("", finish_reason="abort", prompt_ids=[1], token_ids=[], logprobs=[])
    assert (run_tools, record["termination_reason"]) == (False, "CANCELLED")


def test_the_signal_to_stop_as_a_finish_reason():
    run_tools, record = recorded(chat("trajectory_cancelled"))
    assert (run_tools, record["termination_reason"], len(record["messages"])) == (False, "LIMIT_REACHED", 1)


def test_the_servers_stand_in_for_no_log_probability_is_not_taken_for_one():
    choice = {"finish_reason": "stop", "text": "hm", "token_ids": [2, 3], "logprobs": {"token_logprobs": [-9999.0, -1]}}
    assert recorded(choice, prompt_ids=[1])[1]["logprobs"] == [0, None, -1]
