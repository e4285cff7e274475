"""Every question sees a series whole, with each record once."""

import json

import pytest

from pipeline import open_run
from tests.analysis.support import found, selected
from tests.support import record, write_jsonl

SETTINGS = ("input.path=in", "groups.size=2", "input.keep=note", "rules.short=note != 'b1'", "penalty.terms.flat=0.25")


def attempt(name, reward, reason="ENV_DONE"):
    messages = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": f"reply {name}"}]
    return record(reward, reason, task=name[0], trajectory_id=name, note=name, messages=messages)


# The group c waits through the first night for its second record.
NIGHTS = (
    [attempt("a0", 1), attempt("a1", 0), attempt("c0", 1), attempt("b0", 1), attempt("b1", 0)],
    [attempt("c1", 0), attempt("d0", 1, "MAX_STEPS"), attempt("d1", 0)],
)


@pytest.fixture(params=["output.payload=true", "output.payload=false"])
def nightly(request, cli):
    """Makes `series` night by night and `once` from all its input, and returns the last night's summary."""
    for number, records in enumerate(NIGHTS):
        write_jsonl(f"in/{number}.jsonl", records)
        summary = cli("run", *SETTINGS, "output.dir=series", "output.incremental=true", request.param).out
    cli("run", *SETTINGS, "output.dir=once")
    return summary


def test_sql_eval_and_diff_agree_with_one_run(cli, nightly):
    for query in (
        "select trajectory_id, decision, advantage, messages[2].content from records order by 1",
        "select trajectory_id, advantage, messages[2].content from admitted order by 1",
        "select task_id, records, eligible, admitted from groups order by 1",
        "select * exclude (run) from tasks",
        "select records, admitted, groups from runs",
    ):
        assert open_run("series").sql(query).equals(open_run("once").sql(query)), query
    assert cli("eval", "series", "--json") == cli("eval", "once", "--json")
    difference = json.loads(cli("diff", "once", "series", "--json").out)
    assert [difference[key] for key in ("admitted", "gained", "lost", "sign_changes")] == [[6, 6], {}, {}, {}]
    assert difference["terms"] == {"penalty_flat": [0.25, 0.25]}


def test_the_summary_explain_and_findings(cli, nightly):
    assert "series: 2 runs and 2 batches so far, with 0 records waiting" in nightly
    assert "admit report series\n" in nightly
    (explained,) = json.loads(cli("explain", "series", "c0", "--messages", "--json").out)
    assert (explained["record"]["decision"], explained["group_size"]) == ("admitted", 2)
    assert explained["messages"][1]["content"] == "reply c0"
    assert selected("series", found("series")["cut_off_with_full_reward"]) == [2]
    assert cli("report", "series").code == 0
