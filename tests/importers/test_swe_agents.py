"""mini-swe-agent and SWE-agent, and the SWE-bench reports that grade them."""

from pathlib import Path

import pytest

from tests.importers.support import CONFIGURED, call, mini_trajectory, read_json, swe_report, swe_trajectory, write_json
from tests.support import refusal

MINI_ENDINGS = {
    "Submitted": "done",
    "RepeatedFormatError": "done",
    "LimitsExceeded": "truncation",
    "ContextWindowExceededError": "truncation",
    "TimeExceeded": "timeout",
    "RetryError": "error",
    "": None,
}
SWE_ENDINGS = {
    "submitted": "done",
    "submitted_no_patch": "done",
    "exit_format": "done",
    "submitted (exit_format)": "done",
    "exit_cost": "truncation",
    "submitted (exit_context)": "truncation",
    "exit_total_execution_time": "timeout",
    "submitted (exit_api)": "error",
    "early_exit": "error",
    None: None,
}


@pytest.mark.parametrize(("write", "endings"), [(mini_trajectory, MINI_ENDINGS), (swe_trajectory, SWE_ENDINGS)])
def test_endings(run, write, endings):
    for number, status in enumerate(endings):
        write(f"t{number}", status)
        swe_report(f"t{number}", True)
    result = run("job")
    assert result.column("ending") == list(endings.values())
    assert result.column("decision")[-1] == "pending"
    assert set(result.column("model")) == {"small"}
    assert CONFIGURED not in str(result.admitted)


def test_mini_s_messages_have_no_logging_and_no_patch(run):
    mini_trajectory("a")
    swe_report("a", True)
    (record,) = run("job").admitted
    reply = {"role": "assistant", "content": "ls", "reasoning_content": "Look first."}
    assert record["messages"][1:] == [reply, {"role": "user", "content": "a.py"}, reply]
    assert [record[name] for name in ("input_tokens", "output_tokens", "billed_input_tokens")] == [120, 10, 225]


def test_mini_with_tool_calls_has_its_tool(run):
    path = mini_trajectory("a")
    swe_report("a", True)
    reply = {"role": "assistant", "content": None, "tool_calls": [call("bash", {"command": "ls"})]}
    write_json(path, read_json(path) | {"messages": [reply | {"extra": {}}, {"role": "exit", "content": "diff"}]})
    (record,) = run("job").admitted
    assert (record["messages"], record["tools"][0]["function"]["name"]) == ([reply], "bash")


def test_swe_agent_s_demonstrations_and_last_words_are_not_the_model_s(run):
    reply = {"role": "assistant", "content": "Listing.", "tool_calls": [call("ls", {})]}
    history = [
        {"role": "assistant", "content": "Like this.", "is_demo": True},
        reply | {"thought": "Listing."},
        {"role": "tool", "content": "a.py", "tool_call_ids": ["call-1"]},
        {"role": "assistant", "content": "Exit due to repeated format errors"},
        {"role": "user", "content": "diff"},
    ]
    swe_trajectory("a", "submitted (exit_format)", history)
    swe_report("a", False)
    (record,) = run("job").admitted
    assert record["messages"] == [reply, {"role": "tool", "content": "a.py", "tool_call_id": "call-1"}]
    assert (record.get("environment"), record.get("input_tokens"), record["billed_input_tokens"]) == (None, None, 900)


def test_every_form_of_report(run):
    for task in ("flat", "wrapped", "broken", "summed", "errored", "missing", "damaged"):
        mini_trajectory(task)
    mini_trajectory("empty", patch="")
    write_json("job/logs/flat/report.json", {"resolved": True})
    swe_report("wrapped", False)
    swe_report("broken", False, infra_failure=True)
    swe_report("damaged", True).write_text('{"dam')
    write_json("job/small.run.json", {"resolved_ids": ["flat", "summed"], "error_ids": ["errored"]})
    graded = {"flat": 1, "wrapped": 0, "summed": 1, "empty": 0}
    assert run("job").by("task_id", "reward") == graded | dict.fromkeys(["broken", "errored", "missing", "damaged"])


@pytest.mark.parametrize("reports", ["all/{}/logs", "all/logs/run_evaluation/{}/small"])
def test_each_job_gets_its_own_reports(run, reports):
    for job, resolved in {"first": True, "second": False}.items():
        mini_trajectory("a", folder=f"all/{job}/trajs")
        swe_report("a", resolved, reports.format(job))
    result = run("all")
    assert result.column("reward") == [1, 0]
    assert result.decisions["run_id"].n_unique() == 2


@pytest.mark.parametrize(("jobs", "evaluations"), [("ab", "x"), ("a", "xy")])
def test_reports_that_may_be_of_other_patches_are_not_joined(cli, run, jobs, evaluations):
    for job in jobs:
        mini_trajectory("task", folder=f"all/{job}", reply=job)
    for evaluation in evaluations:
        swe_report("task", True, f"all/logs/{evaluation}")
    assert "input.grades" in refusal(cli("run", "input.path=all"))
    assert run("all/a", "input.grades=all/logs/x").column("reward") == [1]


@pytest.mark.parametrize("task", ["a", "b"])
def test_a_changed_or_new_report_is_other_input(cli, task):
    mini_trajectory("a")
    mini_trajectory("b")
    swe_report("a", True)
    command = ("run", "input.path=job", "output.dir=out")
    cli(*command)
    assert "already there" in cli(*command).out
    swe_report(task, False)
    assert "other input" in refusal(cli(*command))


@pytest.mark.parametrize("write", [mini_trajectory, swe_trajectory])
def test_a_cut_off_trajectory_costs_one_record(run, write):
    write("a")
    swe_report("a", True)
    path = write("b")
    path.write_text(path.read_text()[:100])
    assert run("job").column("decision") == ["admitted", "invalid"]


def test_a_task_whose_container_never_started_is_an_error(run):
    mini_trajectory("a", patch="")
    swe_report("a", False)
    patches = {"a": "", "b": "", "not copied": "diff"}
    write_json("job/preds.json", {task: {"model_patch": patch} for task, patch in patches.items()})
    result = run("job")
    assert result.by("task_id", "decision") == {"a": "admitted", "b": "error"}
    assert result.decisions["run_id"].n_unique() == 1


def test_a_swe_agent_task_with_only_logs_is_pending_until_the_batch_ends(run):
    swe_trajectory("a")
    swe_report("a", True)
    for task in "ab":
        Path(f"job/{task}").mkdir(exist_ok=True)
        Path(f"job/{task}/{task}.info.log").write_text("Starting")
    assert run("job").column("decision") == ["admitted", "pending"]
    write_json("job/preds.json", {"a": {"model_patch": "diff"}})
    assert run("job").column("decision") == ["admitted", "error"]
