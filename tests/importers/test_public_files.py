"""Public result files, against the figures in each tool's own metadata."""

import json
from statistics import mean

import polars as pl
import pytest

from tests.importers.support import read_json
from tests.support import read_jsonl, refusal

PROBLEM = {"verifiers": ("prompt", "answer", "info"), "inspect": ("input", "target"), "verl": ("input",), "tau2": ()}


@pytest.mark.parametrize("tool", PROBLEM)
def test_a_group_holds_one_problem_and_one_model(run, real, tool):
    result = run(real / tool)
    problems = {}
    for each in result.admitted:
        problem = json.dumps([each.get(name) for name in ("task_id", "model", *PROBLEM[tool])], sort_keys=True)
        assert problems.setdefault(each["group_index"], problem) == problem
    copies = result.decisions.filter(decision="duplicate")["source"].to_list()
    assert copies == (["log_formats.eval"] if tool == "inspect" else [])
    assert "invalid" not in result.column("decision")


def test_verifiers(run, real):
    decisions = run(real / "verifiers").decisions
    for path in (real / "verifiers").glob("*/*/results.jsonl"):
        own, metadata = (
            decisions.filter(source=str(path.relative_to(real / "verifiers"))),
            read_json(path.with_name("metadata.json")),
        )
        assert own["reward"].to_list() == [each["reward"] for each in read_jsonl(path)]
        assert set(own["model"]) == {metadata["model"]}
        if metadata["rollouts_per_example"]:
            assert own.height == metadata["num_examples"] * metadata["rollouts_per_example"]
        if metadata.get("avg_reward"):  # Some versions always wrote 0.
            assert own["reward"].mean() == pytest.approx(metadata["avg_reward"])


def test_tau2(run, real):
    decisions = run(real / "tau2").decisions
    for path in (real / "tau2").iterdir():
        expected = [
            (s["id"], s["termination_reason"], s["reward_info"]["reward"]) for s in read_json(path)["simulations"]
        ]
        assert (
            decisions.filter(source=path.name).select("trajectory_id", "termination_reason", "reward").rows()
            == expected
        )


def test_inspect(run, real):
    path = real / "inspect/2025-05-12T20-28-13-04-00_popularity.json"
    results, rewards = read_json(path)["results"], run(path).decisions["reward"]
    assert len(rewards) == results["total_samples"]
    assert rewards.mean() == pytest.approx(results["scores"][0]["metrics"]["accuracy"]["value"])


def test_verl(run, real):
    scores = [each["score"] for each in read_jsonl(real / "verl/1.jsonl")]
    assert run(real / "verl").decisions.select(pl.len(), pl.mean("reward")).row(0) == (len(scores), mean(scores))


def test_tau_bench_needs_its_default_reason(run, cli, real):
    assert "input.default_reason" in refusal(cli("run", f"input.path={real / 'tau-bench'}"))
    assert run(real / "tau-bench", "input.default_reason=ENV_DONE").decisions["reward"].mean() == pytest.approx(0.42)


def test_mini_swe_agent_is_graded_by_its_reports(run, real):
    result = run(real / "mini-swe-agent")
    assert (result.decisions.height, result.decisions["reward"].sum()) == (8, 5)
    assert {each["messages"][-1]["role"] for each in result.admitted} == {"assistant"}


def test_swe_agent_has_no_grades(cli, real):
    assert "input.grades" in refusal(cli("run", f"input.path={real / 'swe-agent'}"))


def test_nemo_gym(run, real):
    result = run(real / "nemo-gym")
    assert result.manifest["decisions"] == {"admitted": 20, "truncation": 5}
    assert result.decisions["group_key"].drop_nulls().is_unique().all()
