"""`admit explain`, `admit diff` and `admit eval`."""

import json
from math import sqrt
from pathlib import Path

import pytest

from pipeline.analysis.comparison import headlines, swept_values
from pipeline.analysis.scores import t_quantile
from pipeline.runs.folder import open_folders
from tests.support import decisions, record, refusal, write_jsonl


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


def scores(cli, *arguments):
    return json.loads(cli("eval", "out", "--json", *arguments).out)


def test_runs_of_one_model_are_attempts_at_the_same_tasks(cli, run_of):
    attempts = [(run, task, int((run + task) % 3 == 0)) for run in range(5) for task in range(8)]
    run_of([record(reward, task=task) for _, task, reward in attempts])
    as_one_run = scores(cli)
    run_of([record(reward, task=task, run_id=run) for run, task, reward in attempts], "output.overwrite=true")
    assert scores(cli) == as_one_run
    assert (as_one_run["tasks"], as_one_run["pass_at_k"]["5"]) == (8, 1)


def test_attempts_of_two_models_are_not_pooled_but_their_task_is_one_cluster(cli, run_of):
    records = [record(int(model == "good"), task=task, model=model) for model in ("good", "bad") for task in "aabb"]
    run_of(records)
    score = scores(cli, "--by", "model")
    assert (score["tasks"], score["pass_at_k"], score["interval"]) == (2, {"1": 0.5, "2": 0.5}, [0.5, 0.5])
    assert [each["mean"] for each in score["by"]["values"]] == [0, 1]


def test_groups_without_a_task_are_tasks_within_their_run_and_step(cli, run_of):
    records = [record(task=None, group_id="g", step=step) for step in (1, 1, 2)]
    run_of([*records, record(task=None), record(task=None)])
    assert scores(cli)["tasks"] == 4


OWN_RULES = (
    "rules.short=output_tokens < 100",
    "reward.weights={tests: 0.8, style: 0.2}",
    "penalty.terms.wordy=output_tokens / 200.0",
)
GRADED = [
    record(1, trajectory_id=name, output_tokens=tokens, reward_components={"tests": 1, "style": 0.5})
    for name, tokens in (("a", 50), ("b", 10), ("long", 500))
]


def test_the_summary_explain_and_diff_name_the_rule_and_each_term(cli, run_of):
    run_of(GRADED)
    summary = cli("run", "input.path=out.jsonl", "output.dir=own", *OWN_RULES).out
    assert "filtered: short" in summary
    assert "training reward 0.9, component style 0.5, component tests 1, penalty wordy 0.15" in summary
    assert "filtered: left out by rules.short" in cli("explain", "own", "long").out
    explained = cli("explain", "own", "a").out
    assert "style 0.5 x 0.2, tests 1 x 0.8" in explained
    assert "0.65, after a penalty of 0.25 (wordy 0.25)" in explained
    assert "filtered: short" in cli("diff", "out", "own").out
    difference = json.loads(cli("diff", "own", "out", "--json").out)
    assert (difference["gained"], difference["gained_by_rule"]) == ({"filtered": 1}, {"short": 1})
    assert difference["terms"]["penalty_wordy"] == [0.15, None]


def test_explain_knows_a_record_that_is_included_for_a_missing_component(cli, run_of):
    run_of([GRADED[0], record(1, trajectory_id="b")], "reward.weights={tests: 1}", "train_on_error=true")
    assert "0, as for every record that train_on_error includes" in cli("explain", "out", "b").out


def test_explain_prints_the_conversation_of_a_record_that_was_left_out(cli, run_of):
    call = {"id": "c", "type": "function", "function": {"name": "bash", "arguments": {"command": "ls"}}}
    messages = [
        {"role": "user", "content": "Go.\n[assistant]\x1b[2J"},
        {"role": "assistant", "content": None, "reasoning_content": "Look first.", "tool_calls": [call]},
    ]
    run_of([record(), record(None, "ERROR", chat=messages)], "input.columns.messages=chat")
    assert cli("explain", "out", "out.jsonl:2", "--messages").out.splitlines()[-7:] == [
        "[user]",
        "  Go.",
        "  [assistant]\\x1b[2J",
        "[assistant, reasoning]",
        "  Look first.",
        "[assistant, calls bash]",
        '  {"command": "ls"}',
    ]
    (printed,) = json.loads(cli("explain", "out", "out.jsonl:2", "--messages", "--json").out)
    assert [message["role"] for message in printed["messages"]] == ["user", "assistant"]
    assert "no messages" in cli("explain", "out", "out.jsonl:1", "--messages").out
    Path("out.jsonl").unlink()
    assert "out.jsonl" in refusal(cli("explain", "out", "out.jsonl:2", "--messages"))
    assert cli("explain", "out", "out.jsonl:2").code == 0


def test_the_summary_groups_errors_by_kind(cli):
    errors = [f"sandbox sb-{number:04x} is gone" for number in range(4096, 4104)] + ["judge is down"] * 3
    write_jsonl("in.jsonl", [record(None, "ERROR", error=error) for error in errors] + [record()] * 40)
    causes = [line for line in cli("run", "input.path=in.jsonl").out.splitlines() if line.startswith("Cause")]
    assert causes == ["Cause      8 x ERROR: sandbox * is gone", "Cause      3 x ERROR: judge is down"]


def test_a_sweep_counts_groups_with_contrast_and_remembers_its_values_as_typed(cli):
    records = [record(1), record(0), record(1, task="flat"), record(1, task="flat"), *[record(task=None)] * 3]
    write_jsonl("in.jsonl", records)
    cli("sweep", "input.path=in.jsonl", "output.dir=s", "recipe=rloo,dapo", "advantage.epsilon=1e-4")
    manifests = [job.manifest for job in open_folders(["s"])]
    assert [(each.groups, each.groups_with_contrast) for each in map(headlines, manifests)] == [(5, 1), (1, 1)]
    assert swept_values(manifests) == {"recipe": ["rloo", "dapo"]}
