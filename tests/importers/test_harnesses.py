"""Harbor and terminal-bench, which write a folder for each trial."""

import shutil

import pytest

from tests.importers.support import CONFIGURED, FIXTURES, call, read_json, write_json
from tests.support import record, refusal, write_jsonl

TRIALS = {"harbor": ("job/passed", "result.json", 8), "terminal_bench": ("run/sort/sort.1-of-3.run", "results.json", 6)}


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


def test_turns_that_do_not_continue_each_other_give_no_token_lists(run):
    trial = read_json(FIXTURES / "harbor/job/passed/result.json")
    trial["agent_result"]["rollout_details"][0]["prompt_token_ids"][1] = [9, 9]
    assert "token_ids" not in run(write_json("result.json", trial)).admitted[0]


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


def test_terminal_bench(run):
    result = run(FIXTURES / "terminal_bench")
    assert result.by("termination_reason", "decision", "reward", "output_tokens") == {
        "unset": ("admitted", 1, 12),
        "none": ("admitted", 0, None),
        "agent_timeout": ("timeout", 1, 30),
        "parse_error": ("error", None, 5),
        "context_length_exceeded": ("truncation", 0, 90),
        "test_timeout": ("error", None, 5),
    }
    assert result.decisions["reward"].sum() == read_json(FIXTURES / "terminal_bench/run/results.json")["n_resolved"]
    assert [each["content"] for each in result.admitted[0]["messages"]][1:] == ["ls", "a", "sort a"]
    assert set(result.column("model")) == {"local/small"}


def test_a_summary_alone_gives_its_trials(run):
    run_folder = FIXTURES / "terminal_bench/run"
    assert run(run_folder / "results.json").admitted == run(run_folder).admitted


@pytest.mark.parametrize("tool", TRIALS)
def test_a_trial_that_only_the_summary_has_counts_once_like_the_rest(run, copy, tool):
    folder, _, count = TRIALS[tool]
    shutil.rmtree(copy(tool) / folder)
    decided = run("input").decisions
    assert decided.height == decided["trajectory_id"].n_unique() == count


def test_a_trial_that_disagrees_with_the_summary_that_is_read_is_a_conflict(cli, copy):
    job = copy("harbor") / "job"
    listed = [read_json(job / trial / "result.json") for trial in ("passed", "late")]
    write_json(job / "result.json", read_json(job / "result.json") | {"trial_results": listed})
    shutil.rmtree(job / "late")
    regraded = read_json(job / "passed/result.json") | {"verifier_result": {"rewards": {"reward": 0}}}
    write_json(job / "passed/result.json", regraded)
    assert "input.on_conflict" in refusal(cli("run", "input.path=input"))


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize("tool", TRIALS)
def test_logs_of_any_kind_are_passed_over(run, copy, tool, forced):
    folder, name, count = TRIALS[tool]
    trial = copy(tool) / folder
    logs = "agent" if tool == "harbor" else "agent-logs"
    write_jsonl(trial / logs / "session.jsonl", [record()] * 3)
    write_jsonl(trial.with_name("unfinished") / logs / "session.jsonl", [record()] * 3)
    write_json(trial / "artifacts" / name, read_json(trial / name) | {"id": "made by the agent"})
    (trial / "usage.csv").write_text("a,b\n1,2\n")
    (trial / logs / "table.parquet").write_text("not even Parquet")
    result = run("input", *[f"input.format={tool}"] * forced)
    assert result.decisions.height == count
    assert f"{folder}/usage.csv" in result.manifest["passed_over"]


@pytest.mark.parametrize("length", [0, 1, 20, 60, 200])
@pytest.mark.parametrize("tool", TRIALS)
def test_a_cut_off_trial_is_read_from_the_summary_or_costs_one_record(run, copy, tool, length):
    folder, name, count = TRIALS[tool]
    root = copy(tool)
    whole, path = run("input"), root / folder / name
    path.write_bytes(path.read_bytes()[:length])
    assert run("input").by("trajectory_id", "decision") == whole.by("trajectory_id", "decision")
    (root / folder.partition("/")[0] / name).unlink()
    decided = run("input").decisions
    assert (decided.height, decided.filter(decision="invalid")["source"].to_list()) == (count, [f"{folder}/{name}"])


@pytest.mark.parametrize("tool", TRIALS)
def test_an_empty_summary_hides_no_trial(run, copy, tool):
    folder, name, count = TRIALS[tool]
    (copy(tool) / folder.partition("/")[0] / name).write_text("")
    decided = run("input").decisions
    assert (decided.height, decided.filter(decision="invalid").height) == (count + 1, 1)


@pytest.mark.parametrize(
    ("tool", "beside"), [("harbor", "job/passed/agent/trajectory.json"), ("terminal_bench", "run/run_metadata.json")]
)
def test_a_file_that_is_read_beside_the_results_is_part_of_the_input(cli, copy, tool, beside):
    path, command = copy(tool) / beside, ("run", f"input.path=input/{TRIALS[tool][0]}/{TRIALS[tool][1]}")
    command += ("output.dir=out", "output.payload=false")
    cli(*command)
    assert "already there" in cli(*command).out
    path.unlink()
    assert "other input" in refusal(cli(*command))
    assert "has changed" in refusal(cli("export", "out", "--to=batches"))
    cli(*command, "output.overwrite=true")
    assert "already there" in cli(*command).out
    path.write_text('{"model_name": "other"}')
    assert "other input" in refusal(cli(*command))


def test_a_damaged_conversation_costs_only_the_messages(run, copy):
    (copy("harbor") / "job/passed/agent/trajectory.json").write_text('{"steps": [')
    result = run("input")
    assert "messages" not in result.record(trial_name="passed")
    assert "trajectory.json" in result.manifest["notes"][0]


def test_a_copied_result_does_not_hide_its_neighbours(run):
    write_jsonl("mixed/mine.jsonl", [record()])
    shutil.copy(FIXTURES / "harbor/job/passed/result.json", "mixed")
    assert run("mixed").column("source") == ["mine.jsonl", "result.json"]


def test_an_empty_file_with_a_result_s_name_does_not_hide_its_neighbours(run):
    write_jsonl("mine/sessions/a.jsonl", [record()])
    write_jsonl("mine/results.json", [])
    assert run("mine").by("source", "decision") == {"results.json": "invalid", "sessions/a.jsonl": "admitted"}
