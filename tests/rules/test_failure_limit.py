import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import Policy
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


def trip_rows(records, **limit):
    policy = Policy(failure_limit=limit)
    outcome = decide(prepare([read_records(records, request_for([policy]))], policy.input), policy)
    return [trip["row"] for trip in outcome.trips]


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


@given(
    st.lists(st.tuples(st.sampled_from("..xxust"), st.sampled_from(["a", "b", None])), min_size=1, max_size=90),
    st.none() | st.integers(0, 30),
    st.none() | st.integers(1, 40),
    st.sampled_from([0.25, 0.5, 1.0]),
)
def test_agrees_with_a_plain_loop(history, max_failures, window, max_rate):
    expected = []
    for run in ("a", "b", None):
        counted = [(row, kind in "xu") for row, (kind, its) in enumerate(history, 1) if its == run and kind != "s"]
        for seen, (row, _) in enumerate(counted, 1):
            failed = [failure for _, failure in counted[:seen]]
            judged = window and (seen >= window or seen == len(counted) >= 20)
            over_rate = judged and sum(failed[-window:]) >= max_rate * len(failed[-window:])
            if over_rate or (max_failures is not None and sum(failed) > max_failures):
                expected.append(row)
                break
    records = [KINDS[kind] | {"run_id": run} for kind, run in history]
    assert trip_rows(records, max_failures=max_failures, window=window, max_rate=max_rate) == sorted(expected)
