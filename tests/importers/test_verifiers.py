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


def test_a_trace_is_its_last_branch(run):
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
