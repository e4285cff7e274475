from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Policy, admit
from pipeline.sources.memory import read_records
from pipeline.sources.request import request_for
from pipeline.stages.decide import decide, prepare
from tests.support import record

KINDS = {
    ".": record(),
    "x": record(None, "ERROR"),
    "u": record(None),
    "s": record(None, "STALE"),
    "t": record(None, "TIMEOUT"),
}


def trips_of(records, **limit):
    policy = Policy(failure_limit=limit)
    return decide(prepare([read_records(records, request_for([policy]))], policy.input), policy).trips


def trip_rows(records, **limit):
    return [trip.row for trip in trips_of(records, **limit)]


def admitted_under_drop_run(records, *fields):
    decisions = admit(records, Policy(failure_limit={"on_trip": "drop_run"}))
    return set(decisions.filter(decision="admitted").select(fields).rows())


@pytest.mark.parametrize(
    ("history", "limit", "rows"),
    [
        ("xux", {"max_failures": 2}, [3]),
        ("xu.", {"max_failures": 2}, []),
        ("xx..", {"window": 4}, [4]),
        ("xxs.", {"window": 4}, []),
        ("x...x..x", {"window": 4}, [8]),
        ("x" * 19, {}, []),
        ("x" * 10 + "." * 10 + "s", {}, [20]),
        ("x" * 10 + "." * 11, {}, []),
        ("x" * 30, {"window": None}, []),
        ("x" * 7 + "." * 93, {"max_rate": 0.07}, [100]),
        ("." * 500 + "x" * 60, {}, [550]),
    ],
)
def test_where_it_trips(history, limit, rows):
    assert trip_rows([KINDS[kind] for kind in history], **limit) == rows


def first_trip(counted, max_failures, window, max_rate):
    """The rule as a plain loop over one scope's rows and whether each failed."""
    for seen, (row, _) in enumerate(counted, 1):
        failed = [failure for _, failure in counted[:seen]]
        if max_failures is not None and sum(failed) > max_failures:
            return row, sum(failed), seen
        judged = window and (seen >= window or seen == len(counted) >= 20)
        if judged and sum(failed[-window:]) >= max_rate * len(failed[-window:]):
            return row, sum(failed[-window:]), len(failed[-window:])
    return None


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("..xxust"),
            st.sampled_from([*"aaaabcde", None]),
            st.sampled_from(["web", "web", "math", None]),
        ),
        min_size=20,
        max_size=90,
    ),
    st.none() | st.integers(0, 30),
    st.none() | st.integers(1, 40),
    st.sampled_from([0.25, 0.5, 1.0]),
)
def test_agrees_with_a_plain_loop(history, max_failures, window, max_rate):
    lengths = Counter(run for kind, run, _ in history if kind != "s")
    scopes = defaultdict(list)
    for row, (kind, run, environment) in enumerate(history, 1):
        if kind == "s":
            continue
        for within in {None, environment}:
            scopes[run, within, False].append((row, kind in "xu"))
            if lengths[run] < min(window or 20, 20):
                scopes[None, within, True].append((row, kind in "xu"))
    first = {
        (run, within, short): first_trip(counted, None if within or short else max_failures, window, max_rate)
        for (run, within, short), counted in scopes.items()
    }
    expected = {}
    for (run, within, short), trip in first.items():
        whole = first[run, None, short]
        if trip and not (within and whole and whole[0] <= trip[0]):
            expected[run, within, short] = trip
    records = [KINDS[kind] | {"run_id": run, "environment": environment} for kind, run, environment in history]
    trips = trips_of(records, max_failures=max_failures, window=window, max_rate=max_rate)
    assert {(t.run_id, t.environment, t.short_runs): (t.row, t.failures, t.among) for t in trips} == expected
    assert [trip.row for trip in trips] == sorted(trip.row for trip in trips)
    assert [sum(cause.count for cause in trip.causes) for trip in trips] == [trip.failures for trip in trips]


def test_short_runs_are_judged_together_and_withheld_together():
    short = [record(n % 2, reason="ERROR" if n % 4 else "ENV_DONE", run_id=f"r{n // 4}") for n in range(40)]
    records = short + [record(run_id="long")] * 20
    (trip,) = trips_of(records)
    assert trip.describe().startswith("The short runs, judged together, tripped failure_limit.max_rate at records:40")
    assert admitted_under_drop_run(records, "run_id") == {("long",)}


def test_an_environment_trips_within_its_run_only():
    down = [record(1, reason, run_id="a", environment="web") for reason in ["ERROR"] * 25 + ["ENV_DONE"]]
    sound = [record(run_id=run, environment=name) for run, name in [("a", "math"), ("a", None), ("b", "web")]]
    records = [each for failure in down for each in (failure, *sound)]
    (trip,) = trips_of(records)
    assert trip.subject == "environment web of run a"
    assert admitted_under_drop_run(records, "run_id", "environment") == {("a", "math"), ("a", None), ("b", "web")}


def test_crashes_that_never_logged_their_environment_are_no_environment():
    assert trips_of([record(None, "ERROR"), *[record(environment="math")] * 4] * 30) == []


def test_each_trip_keeps_the_errors_that_tripped_it():
    def failing(run, error, count):
        return [record(None, "ERROR", run_id=run, error=error)] * count

    early = [*failing("a", "long ago", 1), *[record(run_id="a")] * 4]
    trips = trips_of(
        early + failing("a", "disk full", 2) + failing("b", "no GPU", 4) + failing("a", "later", 9), window=4
    )
    assert [[cause.describe() for cause in trip.causes] for trip in trips] == [
        ["2 x ERROR: disk full"],
        ["4 x ERROR: no GPU"],
    ]
