import pytest

from tests.importers.support import call, gym_rollout, write_json
from tests.support import write_jsonl


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"failure_reason": "judge_evaluation_failed", "status": "running"}, "done"),
        ({"termination_reason": "solved"}, "done"),
        ({"response": {"incomplete_details": {"reason": "max_output_tokens"}}}, "truncation"),
        ({"truncated": True}, "truncation"),
        ({"finished_naturally": False}, "truncation"),
        ({"agent_timed_out": True, "mask_sample": True}, "timeout"),
        ({"eval_timed_out": True}, "error"),
        ({"instance_config": {"mask_sample": True}}, "error"),
        ({"response": {"error": {"message": "lost"}}}, "error"),
    ],
)
def test_endings(run, fields, ending):
    result = run(write_jsonl("rollouts.jsonl", [gym_rollout(0, **fields), gym_rollout(1)]))
    assert result.column("decision")[0] == ("admitted" if ending == "done" else ending)


def test_items_become_messages(run):
    (record,) = run(write_jsonl("rollouts.jsonl", [gym_rollout(0)])).admitted
    assert record["messages"][1:] == [
        {
            "role": "assistant",
            "content": "",
            "reasoning_content": "Use the tool.",
            "tool_calls": [call("add", {"x": 2})],
        },
        {"role": "tool", "content": "4", "tool_call_id": "call-1"},
        {"role": "assistant", "content": "4"},
    ]
    assert record["tools"][0]["function"]["name"] == "add"
    assert (record["environment"], record.get("input_tokens"), record["billed_input_tokens"]) == ("sums", None, 50)


def test_items_give_token_lists(run):
    rollout = gym_rollout(0)
    for index, prompt in {1: [1], 3: [1, 9, 2]}.items():
        tokens = {"prompt_token_ids": prompt, "generation_token_ids": [9], "generation_log_probs": [-1]}
        rollout["response"]["output"][index] |= tokens
    (record,) = run(write_jsonl("rollouts.jsonl", [rollout])).admitted
    assert (record["token_ids"], record["logprobs"], record["input_tokens"]) == ([1, 9, 2, 9], [0, -1, 0, -1], 2)


def test_the_same_index_in_two_files_is_one_task_only_if_the_prompt_is(run):
    for name, prompt, reward in [("a", "Add.", 1), ("b", "Add.", 0), ("c", "Subtract.", 1)]:
        write_jsonl(f"in/{name}.jsonl", [gym_rollout(0, attempt, reward, prompt) for attempt in range(2)])
    result = run("in")
    tasks = result.column("task_id")
    assert tasks[0] == tasks[2] != tasks[4]
    assert result.decisions.group_by("group_key").len()["len"].to_list() == [2, 2, 2]


def test_failed_attempts_count_once_unless_a_retry_succeeded(run):
    def failure(attempt):
        place = {"_ng_task_index": 0, "_ng_rollout_index": attempt, "agent_ref": {"name": "sums"}}
        return place | {"_ng_failure_class": "agent_run_error", "_ng_failure_message": "HTTP 500"}

    write_jsonl("in/r.jsonl", [gym_rollout(0, 0), gym_rollout(0, 1)])
    write_jsonl("in/r_failures.jsonl", [failure(1), failure(2), failure(2)])
    write_jsonl("in/r_materialized_inputs.jsonl", [{"responses_create_params": {}}] * 3)
    write_json("in/r_aggregate_metrics.json", [{"mean/reward": 1}])
    result = run("in")
    assert result.column("decision") == ["admitted", "admitted", "duplicate", "error"]
    assert result.decisions.select("run_id", "task_id", "model").n_unique() == 1
    assert len(result.manifest["passed_over"]) == 2
