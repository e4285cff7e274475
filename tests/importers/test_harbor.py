"""Harbor's endings, conversations and tokens."""

import pytest

from pipeline.conversations.templates import template_fault
from tests.importers.support import CONFIGURED, FIXTURES, call, harbor_trial, read_json, write_json

ASK = {"source": "user", "message": "Sort it."}
TYPE = {"tool_call_id": "a", "function_name": "bash_command", "arguments": {}}
FINISH = {"tool_call_id": "z", "function_name": "mark_task_complete", "arguments": {}}


def reply(*calls, shown="$", **fields):
    """A step as terminus-2 logs it."""
    observation = {"results": [{"content": shown}]}
    return {"source": "agent", "message": "Plan.", "tool_calls": list(calls), "observation": observation, **fields}


def with_steps(*steps, **trial):
    write_json(harbor_trial(0, **trial) / "agent/trajectory.json", {"steps": steps})
    return "job"


def test_harbor_endings(run):
    result = run(FIXTURES / "harbor", "input.keep=[trial_name]")
    assert result.by("trial_name", "termination_reason", "decision", "reward") == {
        "passed": ("completed", "admitted", 1),
        "failed": ("completed", "admitted", 0),
        "other-model": ("completed", "admitted", 1),
        "late": ("AgentTimeoutError", "timeout", 1),
        "full": ("ContextWindowExceededError", "truncation", 0),
        "cancelled": ("CancelledError", "discarded", None),
        "slow-verifier": ("VerifierTimeoutError", "error", None),
        "steps": ("OutputTokenExceededError", "truncation", 0.5),
    }
    groups = result.by("trial_name", "group_key")
    assert groups["passed"] == groups["failed"] != groups["other-model"]


def test_harbor_conversations_and_tokens(run):
    result = run(FIXTURES / "harbor", "train_on_truncation=true")
    passed, steps = result.record(trial_name="passed"), result.record(trial_name="steps")
    assert passed["messages"][2:] == [
        {"role": "assistant", "content": "Sorting.", "tool_calls": [call("shell", {"command": "sort a"})]},
        {"role": "tool", "content": "1\n2", "tool_call_id": "call-1"},
        {"role": "assistant", "content": "Done."},
    ]
    assert (passed["loss_mask"], passed["logprobs"]) == ([0, 0, 1, 0, 1], [0, 0, -0.5, 0, -0.25])
    assert (passed["task_id"], passed["source_task_id"]) == ("sort", {"path": "tasks/sort"})
    assert (len(steps["messages"]), steps["output_tokens"]) == (3, 14)


def test_harbor_rewards_without_a_main_one_need_a_choice(run, copy):
    path = copy("harbor") / "job/passed/result.json"
    write_json(path, read_json(path) | {"verifier_result": {"rewards": {"speed": 0.25, "style": 0.5}}})
    assert "input.scorer" in run("input").by("source", "detail")["job/passed/result.json"]
    assert run(path, "input.scorer=style").column("reward") == [0.5]


def test_keep_carries_only_the_named_part_of_the_configuration(run):
    part = run(FIXTURES / "harbor", "input.keep=[config.task.path]")
    assert set(part.column("config.task.path")) == {"tasks/sort"}
    assert CONFIGURED not in str(part.admitted)
    assert CONFIGURED in str(run(FIXTURES / "harbor", "input.keep=[config]").admitted[0]["config"])


@pytest.mark.parametrize(
    ("exception", "reward", "reward_valid", "ending"),
    [
        ("AgentSafetyRefusalError", 0, True, "done"),
        ("AgentSafetyRefusalError", 0, None, "done"),
        ("ContentPolicyViolationError", 0, None, "done"),
        ("AgentSafetyRefusalError", None, None, "error"),
        ("AgentSafetyRefusalError", 0, False, "error"),
        ("NonZeroAgentExitCodeError", 0, True, "done"),
        ("NonZeroAgentExitCodeError", 0, None, "error"),
        ("ApiRateLimitError", 0, False, "error"),
        ("AgentTimeoutError", 1, True, "timeout"),
        ("OutputLengthExceededError", None, False, "truncation"),
    ],
)
def test_the_model_s_own_failure_keeps_its_grade(run, exception, reward, reward_valid, ending):
    harbor_trial(0, reward, exception, reward_valid=reward_valid)
    harbor_trial(1)
    assert run("job").column("ending")[0] == ending


@pytest.mark.parametrize(
    ("episodes", "steps", "ending"),
    [
        (2, [reply(TYPE), reply(TYPE)], "truncation"),
        (2, [], "truncation"),
        (2, [reply(FINISH), reply(FINISH)], "done"),
        (1, [reply(TYPE)], "done"),
        (None, [reply(TYPE), reply(TYPE)], "truncation"),
        (None, [reply(TYPE), reply()], "done"),
    ],
)
def test_an_agent_that_used_up_its_turns_was_cut_off(run, episodes, steps, ending):
    config = {"agent": {"kwargs": {"max_turns": 2}}}
    job = with_steps(ASK, *steps, config=config, agent_result={"metadata": {"n_episodes": episodes}})
    assert run(job, "train_on_truncation=true").column("ending") == [ending]


def test_only_the_main_model_s_words_are_the_assistant_s(run):
    result = run(FIXTURES / "harbor_tools")

    def said(trial, role):
        return [each["content"] for each in result.record(trial_name=trial)["messages"] if each["role"] == role]

    assert said("mean__echoed", "assistant") == ["Reading it first.", "", "Mended."]
    assert said("mean__echoed", "tool")[1] == "Edited 1 place."
    assert said("mean__delegated", "assistant") == ["", "Editing.", "Done: see stats.py."]
    assert len(said("mean__delegated", "user")) == 1
    assert result.record(trial_name="mean__parallel")["messages"][2]["reasoning_content"].startswith("An empty")
    for each in result.admitted:
        assert template_fault(each["messages"]) is None
        assert [tool["function"]["name"] for tool in each["tools"]] == ["bash", "read_file", "edit", "delegate"]


def test_commands_that_share_one_output_are_all_answered(run):
    note = {"source": "system", "message": "Summarised.", "extra": {"context_management": {}}}
    job = with_steps(ASK, reply(TYPE, TYPE | {"tool_call_id": "b"}, shown="sorted"), note, reply(FINISH))
    messages = run(job).admitted[0]["messages"]
    assert [(each.get("tool_call_id"), each["content"]) for each in messages[2:]] == [
        ("a", ""),
        ("b", "sorted"),
        (None, "Plan."),
        ("z", "$"),
    ]


def test_every_sequence_is_kept(run):
    main = {"prompt_token_ids": [[1], [1, 2, 3], [7]], "completion_token_ids": [[2], [4], [8]]}
    summariser = {"prompt_token_ids": [[5]], "completion_token_ids": [[6]]}
    harbor_trial(0, agent_result={"rollout_details": [main, summariser]})
    assert run("job").admitted[0]["sequences"] == [
        {"token_ids": [1, 2, 3, 4], "loss_mask": [0, 1, 0, 1]},
        {"token_ids": [7, 8], "loss_mask": [0, 1]},
        {"token_ids": [5, 6], "loss_mask": [0, 1]},
    ]


def test_the_history_is_counted_once_for_each_agent(run):
    def used(prompt, **fields):
        return reply(metrics={"prompt_tokens": prompt, "completion_tokens": 5}, **fields)

    steps = (ASK, used(100), used(20, extra={"is_sidechain": True}), used(130))
    (admitted,) = run(with_steps(*steps, agent_result={"n_input_tokens": 250, "n_output_tokens": 15})).admitted
    assert [admitted[name] for name in ("input_tokens", "output_tokens", "billed_input_tokens")] == [145, 15, 250]


def test_a_sum_over_calls_is_never_a_length(run):
    (admitted,) = run(with_steps(ASK, reply(), reply(), agent_result={"n_input_tokens": 250})).admitted
    assert (admitted.get("input_tokens"), admitted["billed_input_tokens"]) == (None, 250)
