"""A job is known by its content: wherever it lies it is one run, and another job is another."""

import json
import shutil
from pathlib import Path
from uuid import UUID

import pytest

from pipeline import open_run
from tests.importers.support import (
    FIXTURES,
    gym_rollout,
    harbor_trial,
    mini_trajectory,
    read_json,
    simulation,
    swe_report,
    swe_trajectory,
    tau2_results,
    write_json,
)
from tests.support import read_jsonl, write_jsonl


def ids(job, count):
    return [UUID(int=1000 * job + number) for number in range(count)]


def write_verifiers(folder, job, count):
    # Every job begins with the same rollout, as happens without sampling.
    row = {"example_id": 0, "prompt": "2+2", "reward": 1.0}
    write_jsonl(f"{folder}/results.jsonl", [row | {"completion": str(job * n)} for n in range(count)])
    write_json(f"{folder}/metadata.json", {"model": "small", "avg_reward": 1 / count})


def write_traces(folder, job, count):
    episode = read_jsonl(FIXTURES / "traces/traces.jsonl")[0] | {"run": None}
    traces = [episode["traces"][0] | {"id": each.hex} for each in ids(job, count)]
    write_jsonl(f"{folder}/traces.jsonl", [episode | {"traces": [trace]} for trace in traces])


def write_verl(folder, job, count):
    for step in range(count):
        write_jsonl(f"{folder}/{step}.jsonl", [{"input": "2+2", "output": str(job), "score": 1, "step": step}])


def write_harbor(folder, job, count):
    for each in ids(job, count):
        harbor_trial(each.int, job=folder, config={})


def write_terminal_bench(folder, job, count):
    trial = {"task_id": "sort", "failure_mode": "unset", "is_resolved": True}
    trials = [
        {"id": str(each), "trial_name": f"sort.{n}-of-9.run"} | trial for n, each in enumerate(ids(job, count), 1)
    ]
    for each in trials:
        write_json(f"{folder}/sort/{each['trial_name']}/results.json", each)
    write_json(f"{folder}/results.json", {"id": f"after {count}", "results": trials})
    metadata = {"run_id": "run", "uuid": str(UUID(int=job)), "dataset_name": "core", "accuracy": 1 / count}
    write_json(f"{folder}/run_metadata.json", metadata)


def write_tau2(folder, job, count):
    results = tau2_results([simulation(str(each)) for each in ids(job, count)])
    write_json(f"{folder}/results.json", {"timestamp": f"2026-01-0{job}"} | results)


def write_inspect(folder, job, count):
    log = read_json(FIXTURES / "inspect/sums.json")
    log["eval"]["task_id"] = str(job)
    samples = [log["samples"][0] | {"uuid": each.hex[-22:], "events": []} for each in ids(job, count)]
    write_json(f"{folder}/log.json", log | {"samples": samples})


def write_gym(folder, job, count):
    write_jsonl(f"{folder}/r.jsonl", [gym_rollout(0, n, response={"id": f"{job}-{n}"}) for n in range(count)])


def write_mini(folder, job, count):
    for number in range(count):
        mini_trajectory(f"t{number}", folder=folder, reply=str(job))
        swe_report(f"t{number}", True, f"{folder}/logs")


def write_swe(folder, job, count):
    for number in range(count):
        swe_trajectory(f"t{number}", history=[{"role": "assistant", "content": str(job)}], folder=folder)
        swe_report(f"t{number}", True, f"{folder}/logs")


WRITERS = [
    write_verifiers, write_traces, write_verl, write_harbor, write_terminal_bench, write_tau2, write_inspect, write_gym,
    write_mini, write_swe,
]  # fmt: skip
every_tool = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__.removeprefix("write_"))


def identities(result):
    return result.decisions.select("run_id", "trajectory_id", "task_id").rows()


@every_tool
def test_ids_stay_as_a_job_is_moved_renamed_and_grows(run, write):
    write("here/job", 1, 2)
    write("over/there", 1, 3)
    grown = identities(run("over/there"))
    assert identities(run("here")) == grown[:2]
    assert len({run_id for run_id, _, _ in grown}) == 1


@every_tool
def test_two_jobs_stay_apart_and_a_copy_counts_once(run, write):
    write("all/a/out", 1, 2)
    write("all/b/out", 2, 2)
    shutil.copytree("all/a/out", "all/c/backup")
    decided = run("all").decisions
    admitted = decided.filter(decision="admitted")
    assert admitted.group_by("run_id").len()["len"].to_list() == [2, 2]
    assert decided.filter(decision="duplicate").height == 2


@pytest.mark.parametrize("place", ["a", "z"])
@pytest.mark.parametrize("write", [write_harbor, write_terminal_bench])
def test_a_trial_copied_out_of_its_job_is_a_copy_and_leaves_its_group_whole(run, write, place):
    write("all/job", 1, 3)
    trial = sorted(path for path in Path("all/job").glob("*/**/result*.json"))[-1].parent
    shutil.copytree(trial, f"all/{place}/best/{trial.name}")
    decided = run("all").decisions
    assert decided.filter(decision="duplicate")["source"].str.starts_with(place).to_list() == [True]
    assert decided["group_index"].drop_nulls().to_list() == [0, 0, 0]


def test_simulations_merged_into_another_file_are_copies(run):
    write_tau2("all/job", 1, 3)
    write_json("all/merged.json", tau2_results(read_json("all/job/results.json")["simulations"][1:]))
    assert run("all").column("decision") == ["admitted"] * 3 + ["duplicate"] * 2


@every_tool
def test_records_are_fetched_as_they_were_admitted(run, cli, write):
    write("job", 1, 2)
    copied = run("job").admitted
    assert cli("run", "input.path=job", "output.dir=bare", "output.payload=false").code == 0
    fetched = [record for batch in open_run("bare").batches() for record in batch.to_dicts()]
    assert json.dumps(fetched) == json.dumps(copied)


@every_tool
def test_a_series_hands_over_each_rollout_of_a_growing_job_once(cli, write):
    for count, code in [(2, 0), (2, 4), (3, 0)]:
        if code == 0:
            write("job", 1, count)
        result = cli("run", "input.path=job", "output.dir=series", "output.incremental=true")
        assert result.code == code, result
    handed_over = [record for batch in open_run("series").batches() for record in batch.to_dicts()]
    assert len({record["trajectory_id"] for record in handed_over}) == len(handed_over) == 3


def nightly(cli):
    """One call of a series on `job`, and the tasks and rewards that the series has handed over by then."""
    result = cli("run", "input.path=job", "output.dir=series", "output.incremental=true")
    assert result.code in (0, 4), result
    return [(each["task_id"], each["reward"]) for batch in open_run("series").batches() for each in batch.to_dicts()]


def test_a_series_is_not_misled_when_verifiers_sorts_its_results_at_the_end(cli):
    rows = [{"example_id": task, "prompt": "2+2", "completion": "4", "reward": 1.0} for task in (2, 1, 1, 0)]
    write_jsonl("job/results.jsonl", rows[:3])
    nightly(cli)
    write_jsonl("job/results.jsonl", rows[::-1])
    assert sorted(task for task, _ in nightly(cli)) == ["0", "1", "1", "2"]


def test_a_series_waits_for_a_trial_s_result(cli):
    harbor_trial(0)
    write_json("job/sort__1/config.json", {"task": {"path": "sort"}, "trial_name": "sort__1", "job_id": "first"})
    assert nightly(cli) == [("sort", 1)]
    harbor_trial(1, reward=0)
    assert nightly(cli) == [("sort", 1), ("sort", 0)]
    assert open_run("series").decisions["decision"].to_list() == ["admitted"] * 2


@pytest.mark.parametrize(
    ("write", "failed", "finished"),
    [(mini_trajectory, "RetryError", "Submitted"), (swe_trajectory, "exit_api", "submitted")],
)
def test_a_series_takes_a_task_that_was_still_running_or_is_run_again(cli, write, failed, finished):
    for task, status in {"a": finished, "b": None, "c": failed}.items():
        write(task, status)
    swe_report("a", True)
    assert nightly(cli) == [("a", 1)]
    for task in "bc":
        write(task, finished)
        swe_report(task, False)
    assert nightly(cli) == [("a", 1), ("b", 0), ("c", 0)]
