import random

import pytest

from pipeline.analysis.findings import Severity, checks
from tests.analysis.support import all_found, found, selected
from tests.support import record


def healthy(seed=0, count=800):
    rng = random.Random(seed)
    records = []
    for number in range(count):
        reason = rng.choices(["completed", "ERROR", "TIMEOUT", "MAX_STEPS"], [92, 3, 3, 2])[0]
        reward = rng.randint(0, 1) if reason == "completed" else None
        place = {"environment": f"e{number // 8 % 3}", "step": number // 80, "token_budget": 4000}
        records.append(record(reward, reason, f"t{number // 8}", output_tokens=rng.randint(10, 3000), **place))
    return records


def changed(applies, **fields):
    return [each | fields if applies(number, each) else each for number, each in enumerate(healthy())]


@pytest.mark.parametrize(("seed", "count"), [(0, 800), (1, 24), (2, 96), (3, 800), (4, 20_000)])
def test_healthy_runs_have_none(run_of, seed, count):
    assert found(run_of(healthy(seed, count))) == {}


ROUTING = {
    "max_steps_exceeded": "too complex",
    "transfer_limit_exceeded": "back and forth",
    "delegation_limit_exceeded": "splits its work",
    "max_agent_hops_exceeded": "too deep",
    "agent_cycle_detected": "returns to an agent",
    "route_forbidden": "allow-list",
    "ambiguous_handoff": "overlap",
}
FAULTS = {
    "outage": (
        changed(lambda n, _: 400 <= n < 440, termination_reason="SANDBOX_LOST", error="no node"),
        "out.jsonl:401, step 5",
    ),
    "long_rollouts_excluded": (
        changed(lambda _, r: r["output_tokens"] > 2700, termination_reason="TIMEOUT", reward=None),
        "longest",
    ),
    "uneven_environments": (
        changed(lambda n, r: r["environment"] == "e1" and n % 3 == 0, termination_reason="TIMEOUT", reward=None),
        "e1: ",
    ),
    "uneven_tasks": (
        changed(lambda _, r: r["task_id"] == "t7", termination_reason="TIMEOUT", reward=None),
        "e1/t7: 8 of 8",
    ),
    "errors_at_the_budget": (
        changed(lambda n, _: n % 100 == 0, termination_reason="ERROR", output_tokens=4000),
        "8 of ",
    ),
    "cut_off_with_full_reward": (changed(lambda n, _: n % 200 == 0, termination_reason="MAX_STEPS", reward=1), "4 of "),
    "solved_timeouts": (changed(lambda n, _: n % 200 == 0, termination_reason="TIMEOUT", reward=1), "4 of "),
    "starved_trainer": (changed(lambda n, _: n % 8 != 0 or n % 3 == 0, termination_reason="STALE"), "as discarded"),
    "always_solved": (changed(lambda n, _: n < 160, termination_reason="completed", reward=1), "such as t0"),
    "never_solved": (changed(lambda n, _: n < 160, termination_reason="completed", reward=0), "such as t0"),
} | {
    code: (changed(lambda n, _: n % 40 == 0, termination_reason=code, reward=None), hint)
    for code, hint in ROUTING.items()
}


@pytest.mark.parametrize("code", FAULTS)
def test_each_fires_alone(run_of, code):
    records, expected = FAULTS[code]
    fired = found(run_of(records))
    assert selected("out", fired[code])
    assert expected in fired[code].evidence + fired[code].next_step
    # An outage takes whole tasks with it, and stale rollouts are one way to starve a trainer.
    assert set(fired) - {"uneven_tasks", "mostly_stale"} == {code} - {"uneven_tasks"}


def test_an_outage_is_found_where_it_trains_as_zero(run_of):
    assert "40 x SANDBOX_LOST: no node" in found(run_of(FAULTS["outage"][0], "train_on_error=true"))["outage"].evidence


def failing(numbers, error, records=None, **fields):
    """Healthy records, of which those with these numbers crashed, each with an id of its own in the error."""
    crash = {"termination_reason": "ERROR", "reward": None, **fields}
    return [
        each | crash | {"error": error.format(number)} if number in numbers else each
        for number, each in enumerate(records or healthy())
    ]


def test_two_outages_are_told_apart(run_of):
    records = failing(range(500, 590), "judge 5{} is down", failing(range(300, 360), "sandbox sb-{} is gone"))
    run = run_of(records)
    stopped, first, second = (each for each in all_found(run) if each.code in ("failure_limit", "outage"))
    assert (stopped.severity, "sandbox * is gone" in stopped.evidence) == (Severity.STOPPED, True)
    assert "judge" not in stopped.evidence + first.evidence
    assert "90 x ERROR: judge * is down" in second.evidence
    assert set(selected(run, second)) >= set(range(501, 591))
    assert max(selected(run, first)) < 400


@pytest.mark.parametrize(
    ("numbers", "settings", "title"),
    [
        (range(0, 800, 50), ["failure_limit.max_failures=40"], "stopped the run"),
        ([n for n in range(800) if n % 5 < 3], [], "stopped the run"),
        (range(1, 800, 2), ["failure_limit.on_trip=drop_run", "input.columns.run_id=half"], "dropped run odd"),
    ],
)
def test_every_trip_is_the_first_finding_and_has_its_errors(run_of, numbers, settings, title):
    records = [each | {"half": "odd" if n % 2 else "even"} for n, each in enumerate(healthy())]
    run = run_of(failing(numbers, "pod p-{} was evicted", records), *settings)
    first = all_found(run)[0]
    assert title in first.title
    assert "x ERROR: pod * was evicted" in first.evidence
    assert set(selected(run, first)) >= {number + 1 for number in numbers}


def test_short_runs_and_environments_that_trip_select_their_own_failures(run_of):
    records = [record(None, "ERROR", run_id=f"r{n // 4}") for n in range(40)]
    records += [record(None if n == 7 else 1, run_id="long") for n in range(40)]
    run = run_of(records)
    stopped = found(run)["failure_limit"]
    assert selected(run, stopped) == list(range(1, 41))
    assert "failure_limit.on_trip=drop_run" in stopped.next_step
    assert "drop_run" not in found(run_of(records[:40], name="dead"))["failure_limit"].next_step


def test_advice_fits_the_settings(run_of):
    outage = FAULTS["outage"][0]
    assert "train_on_error" not in found(run_of(outage))["outage"].next_step
    assert "train_on_error=false" in found(run_of(outage, "train_on_error=true", name="b"))["outage"].next_step
    solved = FAULTS["always_solved"][0]
    assert "train_on_all_pass=false" in found(run_of(solved, name="c"))["always_solved"].next_step
    assert "train_on_all_pass" not in found(run_of(solved, "recipe=dapo", name="d"))["always_solved"].next_step


@pytest.mark.parametrize(
    ("fields", "settings", "advice"),
    [
        ({"termination_reason": "STALE"}, [], "more steps"),
        ({"policy_step": -9}, ["staleness.max_lag=2"], "staleness.max_lag"),
        ({"termination_reason": "MAX_STEPS", "reward": 0}, [], "train_on_truncation=true"),
    ],
)
def test_long_rollouts_get_the_advice_for_what_left_them_out(run_of, fields, settings, advice):
    records = [each | {"policy_step": each["step"]} for each in healthy()]
    records = [each | fields if each["output_tokens"] > 2600 else each for each in records]
    assert advice in found(run_of(records, *settings))["long_rollouts_excluded"].next_step


@pytest.mark.parametrize(
    ("reason", "settings", "code"),
    [
        ("STALE", [], "mostly_stale"),
        ("TIMEOUT", [], "mostly_timed_out"),
        ("ERROR", ["train_on_error=true"], "mostly_failed"),
    ],
)
def test_most_rollouts_lost_in_one_way(run_of, reason, settings, code):
    run = run_of(changed(lambda n, _: n % 3, termination_reason=reason, reward=None), *settings)
    assert len(selected(run, found(run)[code])) > 500


@pytest.mark.parametrize("differs_in", ["run_id", "model"])
def test_a_task_that_another_run_or_model_ends_differently_is_not_settled(run_of, differs_in):
    records = [
        record(int((task % 2 == 0) == (name == "a")), task=task, **{differs_in: name})
        for name in "ab"
        for task in range(10)
        for _ in range(4)
    ]
    assert not {"always_solved", "never_solved"} & set(found(run_of(records)))


def test_attempts_pool_across_the_runs_of_one_model(run_of):
    records = [record(int(task < 5 or run == 0), task=task, run_id=run) for run in range(4) for task in range(10)]
    assert "5 of 10 (50%)" in found(run_of(records))["always_solved"].evidence


def test_a_check_is_found_without_being_listed(run_of, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from pipeline.analysis.findings import Finding, Severity\n"
        "def find(database):\n"
        "    yield Finding(code='mine', title='', evidence='', next_step='', severity=Severity.BROKEN, where='true')\n"
    )
    monkeypatch.setattr(checks, "__path__", [*checks.__path__, str(tmp_path)])
    assert list(found(run_of(healthy(count=24)))) == ["mine"]
