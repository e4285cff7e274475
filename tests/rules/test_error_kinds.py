import duckdb
import polars as pl
import pytest

from pipeline.stages.error_kinds import error_kind_sql, failure_causes

TRACEBACK = 'Traceback (most recent call last):\n  File "/app/run.py", line 3, in main\n    step()\n'
KINDS = [
    ("sandbox sb-3f9a01 is gone", "sandbox * is gone"),
    ("sandbox sb-kqzjwm is gone", "sandbox * is gone"),
    ("lost sb-abcdef at 0x7f3a", "lost * at *"),
    ("trial 123e4567-e89b-12d3-a456-426614174000 died after 12.5s", "trial * died after *"),
    ("can't reach 10.0.3.17:8080 or https://judge.test/v1/x?id=a.", "can't reach * or *."),
    ("No such file: '/tmp/work dir'", "No such file: '* dir'"),
    (r"can't open C:\work\a.txt, logs/agent/out or src/main.py", "can't open *, * or *"),
    ("I/O error: rate_limit_error", "I/O error: rate_limit_error"),
    (f"{TRACEBACK}KeyError: 'answer'\n", "KeyError: 'answer'"),
    (f"{TRACEBACK}KeyError: 1\n\nDuring handling:\n\n{TRACEBACK}OSError: disk full", "OSError: disk full"),
    (f"Worker died\n{TRACEBACK}TimeoutError".replace("\n", "\r\n"), "TimeoutError"),
    ("\n  Command failed:\n  out of memory \nat step 4", "Command failed: out of memory"),
    ("délai dépassé après 30 s", "délai dépassé après * s"),
    ("x" * 500, "x" * 200),
    (" \n", None),
    (None, None),
]


@pytest.mark.parametrize(("message", "kind"), KINDS)
def test_the_kind_of_a_message_is_the_same_in_polars_and_sql(message, kind):
    (cause,) = failure_causes(pl.DataFrame({"ending": ["error"], "termination_reason": ["ERROR"], "error": [message]}))
    assert cause.kind == kind
    assert duckdb.execute(f"select {error_kind_sql()} from (select ?::text as error)", [message]).fetchone() == (kind,)


def test_errors_that_differ_in_an_id_outnumber_a_few_identical_ones():
    errors = ["HTTP 503"] * 4 + [f"sandbox sb-{number:04x}9 is gone" for number in range(76)]
    failures = pl.DataFrame({"error": errors}).with_columns(ending=pl.lit("error"), termination_reason=pl.lit("ERROR"))
    lost, unavailable = failure_causes(failures)
    assert lost.describe() == "76 x ERROR: sandbox * is gone"
    assert lost.example == "sandbox sb-00009 is gone"
    assert unavailable.describe() == "4 x ERROR: HTTP 503"


def test_a_missing_grade_with_no_message_is_a_cause():
    (cause,) = failure_causes(pl.DataFrame({"ending": ["done"] * 2, "termination_reason": ["ENV_DONE"] * 2}))
    assert cause.describe() == "2 x ENV_DONE with no grade"
