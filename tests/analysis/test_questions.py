"""`admit explain`, `admit diff` and `admit eval`."""

import json
from math import sqrt

import pytest

from pipeline.analysis.scores import t_quantile
from tests.support import decisions, record, refusal


def test_explain_follows_a_record_and_shows_its_group(cli, run_of):
    records = [
        record(1, trajectory_id="won", output_tokens=5),
        record(1, "TIMEOUT", trajectory_id="late'", output_tokens=10),
    ]
    run_of(records, "train_on_timeout=true", "penalty.length.weight=0.5", "advantage.estimator=dr_grpo")
    out = cli("explain", "out", "late'").out
    for expected in (
        "out.jsonl:2",
        "reason TIMEOUT, reward 1",
        "penalty of 0.5",
        "-0.625, by dr_grpo",
        "train_on_timeout=false",
        "won",
    ):
        assert expected in out
    assert cli("explain", "out", "out.jsonl:2").out == out
    assert "Did you mean won?" in refusal(cli("explain", "out", "wom"))


@pytest.mark.parametrize(
    ("first", "settings"),
    [
        (record(1, "MAX_STEPS"), []),
        (record(None), []),
        (record(1, None), []),
        (record(step=5, policy_step=1), ["staleness.max_lag=1"]),
        (record(0), ["where=reward > 0"]),
        (record(), ["groups.min_size=2"]),
        (record(0), ["recipe=dapo"]),
        (record(), ["batch.drop_last=true"]),
    ],
)
def test_the_setting_that_explain_names_does_change_the_outcome(cli, run_of, first, settings):
    records = [first, record(task="other")]
    run_of(records, *settings)
    (explained,) = json.loads(cli("explain", "out", "out.jsonl:1", "--json").out)
    named = [word.rstrip(".") for word in explained["steps"]["To change it"].split() if "=" in word]
    run_of(records, *settings, *named, name="changed")
    assert decisions("out")["decision"][0] != "admitted" == decisions("changed")["decision"][0]


def test_diff_on_one_input(cli, run_of):
    run_of([record(1), record(0.4), record(None, "TIMEOUT"), record(None, "TIMEOUT"), record(1, task="lone")])
    cli("run", "input.path=out.jsonl", "output.dir=b", "train_on_timeout=true", "groups.min_size=2")
    assert json.loads(cli("diff", "out", "b", "--json").out) == {
        "settings": {"train_on_timeout": [False, True], "groups.min_size": [None, 2]},
        "same_input": True,
        "admitted": [3, 4],
        "gained": {"timeout": 2},
        "lost": {"small_group": 1},
        "sign_changes": {"negative to positive": 1},
    }
    assert "Gained: 2" in cli("diff", "out", "b").out


def test_diff_matches_other_inputs_by_id(cli, run_of):
    a, b, c = (record(1, trajectory_id=name) for name in "abc")
    run_of([a, b, b], name="a")
    run_of([c, b], name="b")
    found = json.loads(cli("diff", "a", "b", "--json").out)
    assert found["gained"] == found["lost"] == {"not in the input": 1}


def test_eval_by_hand(cli, run_of):
    records = [record(reward, task="a", environment="x") for reward in (1, 1, 0.5)]
    records += [record(1, reason, task="a", environment="y") for reason in ("ERROR", "MAX_STEPS", "TIMEOUT", "STALE")]
    run_of(records, "where=false")
    score = json.loads(cli("eval", "out", "--json", "--by", "environment").out)
    assert [score[key] for key in ("records", "scored", "failed", "tasks")] == [6, 5, 1, 2]
    assert [score[key] for key in ("mean", "mean_without_failures", "recorded_mean")] == pytest.approx(
        [3.5 / 6, 0.7, 5.5 / 6]
    )
    assert score["interval"][1] - score["mean"] == pytest.approx(12.7062 * sqrt(2 * 2 * 0.75**2) / 6)
    assert score["pass_at_k"] == pytest.approx({"1": 0.5, "2": 5 / 6, "3": 1})
    assert score["pass_hat_k"] == pytest.approx({"1": 0.5, "2": 1 / 6, "3": 0})
    assert [(each["value"], each["failed"]) for each in score["by"]["values"]] == [("x", 0), ("y", 1)]
    assert json.loads(cli("eval", "out", "--json", "--min-reward", "0.5").out)["pass_hat_k"]["3"] == 0.5
    assert "Did you mean environment?" in refusal(cli("eval", "out", "--by", "enviroment"))


def test_t_quantiles_match_the_tables():
    assert [t_quantile(degrees) for degrees in (5, 10, 49)] == pytest.approx([2.571, 2.228, 2.010], abs=2e-3)


def test_eval_gives_tau_benchs_published_figures(cli, real):
    cli("run", f"input.path={real}/tau-bench", "input.default_reason=ENV_DONE", "output.dir=out")
    assert [round(p, 3) for p in json.loads(cli("eval", "out", "--json").out)["pass_hat_k"].values()] == [
        0.42,
        0.273,
        0.22,
        0.2,
    ]


@pytest.mark.parametrize(
    "records", [[], [record(None, "STALE")], [record(1e308), record(-1e308), record(1e308, task="b")]]
)
def test_every_question_has_an_answer_on_a_degenerate_run(cli, run_of, records):
    run_of(records)
    for command in (("eval",), ("report",), ("diff", "out"), ("sql",), ("sql", "from admitted")):
        assert cli(command[0], "out", *command[1:]).code == 0
