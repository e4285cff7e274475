"""Grades that come later, and tasks that a file excludes."""

import json
from pathlib import Path

import polars as pl
import pytest

from pipeline import Gate, Policy, admit, open_run
from tests.support import admitted, decisions, manifest, record, refusal, write_jsonl

RUN = ("run", "input.path=in", "output.dir=out")


@pytest.fixture
def rollouts(cli):
    messages = [{"role": "assistant", "content": "Done."}]
    records = [record(0.5, trajectory_id=name, messages=messages, reward_components={"tests": 1}) for name in (7, 8, 9)]
    return write_jsonl("in/rollouts.jsonl", records)


@pytest.mark.parametrize("name", ["grades.jsonl", "grades.csv", "grades.parquet", "in/grades.jsonl"])
def test_a_grade_takes_the_place_of_the_records_own_and_the_payload_stays(cli, rollouts, name):
    grades = pl.DataFrame({"trajectory_id": [7, 8, 404], "reward": [1.0, None, 1.0]})
    {".jsonl": grades.write_ndjson, ".csv": grades.write_csv, ".parquet": grades.write_parquet}[Path(name).suffix](name)
    result = cli(*RUN, f"input.grades={name}")
    assert decisions("out").select("reward", "decision").rows() == [
        (1, "admitted"),
        (None, "ungraded"),
        (0.5, "admitted"),
    ]
    assert [(each["reward"], each["training_reward"]) for each in admitted("out")] == [(0.5, 1), (0.5, 0.5)]
    assert "graded 2 records" in result.out
    assert manifest("out")["notes"][0].endswith("keep their own: 1. Grades that matched no record: 1.")


def test_components_from_several_judges_join_the_records_own(cli, rollouts):
    for judge, value in (("style", 0.25), ("safety", 0.5)):
        write_jsonl(f"grades/{judge}.jsonl", [{"trajectory_id": "7", "reward_components": {judge: value}}])
    cli(*RUN, "input.grades=grades", "reward.weights={tests:1,style:1,safety:1}")
    assert decisions("out").select("reward", "training_reward").rows() == [(0.5, 1.75), (0.5, None), (0.5, None)]


def test_records_without_a_reward_or_an_id_are_graded_by_their_place(cli):
    write_jsonl("in/a.jsonl", [{"task_id": "q", "termination_reason": "ENV_DONE"}] * 2)
    assert "input.grades" in refusal(cli(*RUN))
    write_jsonl("grades.jsonl", [{"trajectory_id": f"a.jsonl:{row}", "reward": row} for row in (2, 1)])
    cli(*RUN, "input.grades=grades.jsonl")
    assert decisions("out")["reward"].to_list() == [1, 2]


def test_any_fields_can_be_the_key(cli):
    write_jsonl("in/a.jsonl", [record(0, task=task, sample=sample) for task in (1, 2) for sample in (0, 1)])
    Path("grades.csv").write_text("task_id,sample,reward\n2,0,1\n2,0,1\n1,1,0.5\n")
    cli(*RUN, "input.grades=grades.csv", "input.grades_key=[task_id,sample]")
    assert decisions("out")["reward"].to_list() == [0, 0.5, 1, 0]


@pytest.mark.parametrize(
    ("grades", "words"),
    [
        ([{"trajectory_id": 1, "reward": 1}], "no grade has the trajectory_id of any record"),
        ([{"trajectory_id": 7, "reward": 1}, {"trajectory_id": 7, "reward": 0}], "grades.jsonl:1 and grades.jsonl:2"),
        ([{"id": 7, "reward": 1}], "input.grades_key"),
        ([{"trajectory_id": 7, "score": 1}], "has no reward"),
        ([{"trajectory_id": 7, "reward": "good"}], "grades.jsonl:1, reward is not a number"),
        ([{"trajectory_id": 7, "reward": 1}, "cut"], "grades.jsonl:2"),
        ([], "holds no grades"),
    ],
)
def test_grades_that_cannot_be_joined_are_refused(cli, rollouts, grades, words):
    write_jsonl("grades.jsonl", grades)
    assert words in refusal(cli(*RUN, "input.grades=grades.jsonl"))
    assert not Path("out").exists()


def test_a_missing_file_is_refused_by_its_own_setting(cli, rollouts):
    assert "input.grades=gone.csv does not exist" in refusal(cli(*RUN, "input.grades=gone.csv"))


def test_changed_grades_are_another_run(cli, rollouts):
    write_jsonl("grades.jsonl", [{"trajectory_id": 7, "reward": 1}])
    cli(*RUN, "input.grades=grades.jsonl")
    assert "already there" in cli(*RUN, "input.grades=grades.jsonl").out
    write_jsonl("grades.jsonl", [{"trajectory_id": 7, "reward": 0}])
    assert "input.grades" in refusal(cli(*RUN, "input.grades=grades.jsonl"))


def test_swe_bench_reports_grade_one_run_by_task(cli):
    write_jsonl("in/a.jsonl", [record(None, task=task, run_id="a") for task in "abcd"])
    Path("logs/a").mkdir(parents=True)
    Path("logs/a/report.json").write_text(json.dumps({"a": {"resolved": True}}, indent=2))
    Path("logs/all.json").write_text(json.dumps({"resolved_ids": ["a"], "unresolved_ids": ["b"], "error_ids": ["c"]}))
    cli(*RUN, "input.grades=logs")
    assert decisions("out")["reward"].to_list() == [1, 0, None, None]
    write_jsonl("in/b.jsonl", [record(None, task="a", run_id="b")])
    assert "fits different rollouts" in refusal(cli(*RUN, "input.grades=logs", "output.overwrite=true"))


@pytest.mark.parametrize("rollout", [{"messages": [{"role": "assistant", "content": "4"}]}, {"token_ids": [1, 2]}])
def test_a_bare_grade_never_replaces_its_rollout(cli, rollout):
    write_jsonl("in/a.jsonl", [record(0, trajectory_id="x", **rollout), record(1, trajectory_id="x")])
    assert "input.grades" in refusal(cli(*RUN, "input.on_conflict=latest"))


def test_a_file_excludes_tasks_in_one_environment_or_in_all(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.csv").write_text("Task ID;Environment\n7;\n8;math\n")
    policy = Policy(exclude_tasks="tasks.csv", groups={"size": 1}, batch={"size": 1})
    monkeypatch.chdir("/")
    records = [record(task=task, environment=name) for task in (7, 8) for name in ("math", "code", None)]
    assert admit(records, policy)["detail"].to_list() == ["exclude_tasks"] * 4 + [None] * 2
    assert len(Gate(policy).submit(records)) == 2


def test_an_edited_list_of_tasks_is_another_run(cli):
    write_jsonl("in/a.jsonl", [record(task=task) for task in "ab"])
    for task, expected in (("a", ["filtered", "admitted"]), ("b", ["admitted", "filtered"])):
        write_jsonl("in/tasks.jsonl", [{"task_id": task}])
        cli(*RUN, "exclude_tasks=in/tasks.jsonl", "output.overwrite=true")
        assert open_run("out").decisions["decision"].to_list() == expected
    assert manifest("out")["filtered_by"] == {"exclude_tasks": 1}


def test_a_list_without_task_ids_is_refused(cli, rollouts):
    write_jsonl("tasks.jsonl", [{"name": "q"}])
    assert "task_id" in refusal(cli(*RUN, "exclude_tasks=tasks.jsonl"))


@pytest.mark.parametrize(("name", "remedy"), [("tasks.txt", "End its name in .csv"), ("tasks.csv", "such as task_id")])
def test_a_list_that_cannot_be_read_gets_a_remedy_that_applies_to_it(cli, rollouts, name, remedy):
    Path(name).write_text("q\n")
    message = refusal(cli(*RUN, f"exclude_tasks={name}"))
    assert remedy in message
    assert "input." not in message


def test_a_flattened_table_has_a_column_for_each_component(cli, rollouts):
    Path("grades.csv").write_text("trajectory_id,reward_components.style\n7,0.25\n8,\n")
    cli(*RUN, "input.grades=grades.csv", "reward.weights={tests:1,style:1}")
    assert decisions("out")["training_reward"].to_list() == [1.25, None, None]
    flat = pl.DataFrame([record() | {"reward_components.style": 0.25}])
    assert admit(flat, Policy(reward={"weights": {"style": 2}}))["training_reward"].to_list() == [0.5]


def test_components_alone_cannot_grade_records_that_have_no_reward(cli):
    write_jsonl("in/a.jsonl", [{"trajectory_id": 7, "termination_reason": "ENV_DONE"}])
    write_jsonl("grades.jsonl", [{"trajectory_id": 7, "reward_components": {"style": 1}}])
    assert "give each grade a reward" in refusal(cli(*RUN, "input.grades=grades.jsonl", "reward.weights={style:1}"))
