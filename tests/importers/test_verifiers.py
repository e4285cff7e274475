import json
import shutil

import pytest

from tests.importers.support import FIXTURES, call, read_json
from tests.support import read_jsonl, write_jsonl

TRACES = FIXTURES / "traces/traces.jsonl"


def test_one_turn_is_not_a_turn_limit(run):
    result = run(FIXTURES / "verifiers/single")
    assert result.by("task_id", "termination_reason", "decision") == {
        "0": ("max_turns_reached", "admitted"),
        "1": ("max_turns_reached", "admitted"),
        "2": ("turn_truncated", "truncation"),
        "3": ("ModelError", "error"),
        "4": ("prompt_too_long", "truncation"),
    }
    assert result.decisions["reward"].mean() == read_json(FIXTURES / "verifiers/single/metadata.json")["avg_reward"]
    assert result.by("task_id", "model", "token_budget", "output_tokens")["0"] == ("small", 64, 3)
    assert result.manifest["notes"] == []
    assert list(result.manifest["passed_over"]) == ["metadata.json"]


def test_several_turns_and_tool_calls(run):
    result = run(FIXTURES / "verifiers/tools", "train_on_truncation=true")
    assert result.by("task_id", "ending") == {"0": "done", "1": "truncation", "2": "timeout"}
    assert result.record(task_id="1")["messages"][2]["tool_calls"] == [call("add", {"x": 2})]


@pytest.mark.parametrize("error", [{"error": "OverlongPromptError"}, "OverlongPromptError('too long')"])
def test_an_overlong_prompt_is_a_truncation(run, error):
    first = read_jsonl(FIXTURES / "verifiers/single/results.jsonl")[0]
    result = run(write_jsonl("results.jsonl", [first, first | {"error": error}]))
    assert result.column("decision") == ["admitted", "truncation"]


def test_the_oldest_layout_groups_by_problem(run):
    rows = [
        {"id": id, "prompt": prompt, "completion": "4", "task": "default", "reward": reward, "format_func": 1.0}
        for id, prompt, reward in [(0, "2+2", 1.0), (0, "3+3", 0.0), (1, "2+2", 0.0), (1, "3+3", None)]
    ]
    result = run(write_jsonl("results.jsonl", rows))
    assert result.column("group_key") == [0, 1, 0, 1]
    assert result.column("decision") == ["admitted"] * 3 + ["ungraded"]
    assert result.admitted[0]["reward_components"] == {"format_func": 1.0}
    assert "cut-offs can't be seen" in result.manifest["notes"][0]


def test_trace_endings(run):
    assert run(TRACES).by("trajectory_id", "termination_reason", "decision") == {
        "plain": ("agent_completed", "admitted"),
        "recovered": ("agent_completed", "admitted"),
        "judged": ("agent_completed", "admitted"),
        "unscored": ("agent_completed", "ungraded"),
        "late": ("agent_timeout", "timeout"),
        "slow-scoring": ("scoring_timeout", "error"),
        "turns": ("max_turns", "truncation"),
        "cut": ("length", "truncation"),
        "crashed": ("provider_error", "error"),
        "episode-9": ("EnvError", "error"),
    }


def test_a_trace_s_messages_are_its_last_branch(run):
    record = run(TRACES).record(trajectory_id="plain")
    assert [message["content"] for message in record["messages"]] == ["Add two and two.", "4"]
    assert (record["token_ids"], record["loss_mask"]) == ([1, 2, 3, 4, 5], [0, 0, 0, 1, 1])
    assert record["logprobs"] == [0, 0, 0, -0.5, -0.25]
    assert [record[name] for name in ("reward", "step", "policy_step", "group_id")] == [1.25, 3, 1, "g"]


def test_a_prime_rl_run_gives_its_training_rollouts_once(run, tmp_path):
    evaluation = [json.loads(json.dumps(e).replace('"train", "step"', '"eval", "step"')) for e in read_jsonl(TRACES)]
    step = tmp_path / "job/rollouts/step_3"
    for part in ("all", "effective"):
        write_jsonl(step / f"train/{part}/traces.jsonl", read_jsonl(TRACES))
        write_jsonl(step / f"eval/{part}/traces.jsonl", evaluation)
    write_jsonl("job/metrics.jsonl", [{"step": 3, "reward": 0.5}] * 3)
    result = run("job")
    assert result.column("source") == ["rollouts/step_3/train/all/traces.jsonl"] * 10
    assert len(result.manifest["passed_over"]) == 4
    assert [run(step / part).decisions.height for part in ("eval", "train/effective")] == [10, 10]

    shutil.rmtree("job")
    write_jsonl("job/monitors/file/traces/stream/00000.jsonl", evaluation + read_jsonl(TRACES))
    write_jsonl("job/monitors/file/traces/stream.index.jsonl", [{"offset": 0, "reward": 1}] * 3)
    result = run("job")
    assert result.column("row") == list(range(11, 21))
    assert "Evaluation episodes" in result.manifest["notes"][0]


@pytest.mark.parametrize(("written", "ending"), [(64, "truncation"), (63, "error")])
def test_an_empty_reply_at_the_end_of_the_budget_is_a_cut_off(run, copy, written, ending):
    path = copy("verifiers/single") / "results.jsonl"
    first = read_jsonl(path)[0]
    empty = {"error": {"error": "EmptyModelResponseError"}, "token_usage": {"output_tokens": written}}
    assert run(write_jsonl(path, [first, first | empty])).column("ending") == ["done", ending]


def test_results_keep_their_tools_and_count_the_history_once(run):
    admitted = run(FIXTURES / "verifiers/tools", "train_on_truncation=true").record(task_id="1")
    usage = admitted["token_usage"]
    assert admitted["input_tokens"] == usage["final_input_tokens"] < usage["input_tokens"]
    assert admitted["billed_input_tokens"] == usage["input_tokens"]
    assert admitted["tools"][0]["function"]["name"] == "add"


def test_results_whose_history_was_rewritten_keep_every_sequence(run):
    turns = [{"tokens": {"prompt_ids": prompt, "completion_ids": [9]}} for prompt in ([1, 2], [1, 3])]
    output = read_jsonl(FIXTURES / "verifiers/single/results.jsonl")[0] | {"trajectory": turns}
    sequences = run(write_jsonl("results.jsonl", [output])).admitted[0]["sequences"]
    assert [each["token_ids"] for each in sequences] == [[1, 2, 9], [1, 3, 9]]


def episode_with(**trace):
    episode = read_jsonl(TRACES)[0]
    episode["traces"][0] |= trace
    return write_jsonl("traces.jsonl", [episode])


def node(parent, token, *, sampled=True, **fields):
    message = {"role": "assistant" if sampled else "user", "content": str(token)}
    tokens = {"token_ids": [token], "mask": [sampled], "logprobs": [-token] * sampled}
    return {"parent": parent, "message": message, **tokens, **fields}


def test_every_branch_trains_and_a_shared_node_only_once(run):
    tools = [{"type": "function", "name": "add", "description": "Adds.", "parameters": {"type": "object"}}]
    unused_summary = node(1, 5, semantic_parents=[{"node": 1, "type": "compaction_attempt"}])
    nodes = [node(None, 1, sampled=False, tools=tools), node(0, 2), node(1, 3), unused_summary, node(1, 4)]
    (admitted,) = run(episode_with(nodes=nodes)).admitted
    assert admitted["sequences"] == [
        {"token_ids": [1, 2, 3], "loss_mask": [0, 1, 1], "logprobs": [0, -2, -3]},
        {"token_ids": [1, 2, 4], "loss_mask": [0, 0, 1], "logprobs": [0, 0, -4]},
    ]
    assert admitted["tools"][0]["function"]["name"] == "add"


@pytest.mark.parametrize(
    ("errors", "ending"),
    [
        ([None, "This model's maximum context length is 64 tokens"], "truncation"),
        (["prompt is too long: 70 tokens > 64 maximum", None], "done"),
        ([None, "Request too large for small on tokens per min"], "done"),
    ],
)
def test_a_context_overflow_on_the_last_call_is_a_cut_off(run, errors, ending):
    calls = [{"error": error and {"type": "ProviderError", "message": error}} for error in errors]
    assert run(episode_with(calls=calls), "train_on_truncation=true").column("ending") == [ending]
