import re
from pathlib import Path

import pytest

from tests.support import SAMPLE, record
from tests.web.support import HOSTILE, Page, hostile_rollouts, rollouts, talk


@pytest.fixture
def report(cli, run_of):
    def make(records, *settings):
        assert cli("report", run_of(records, *settings)).code == 0
        return Page(Path("out/report.html").read_text())

    return make


def bars(page, colour):
    return [bar["title"] for bar in page.find(style="bar") if f"c-{colour}" in bar["class"].split()]


def test_it_is_one_offline_file_with_no_conversation(cli, report):
    page = report(rollouts(200, messages=talk("private " * 20)))
    assert not re.search("private|<script|<a href=.[^#]|https?:|src=", page.html)
    assert cli("run", "input.path=out.jsonl", "output.dir=out", "batch.size=1", "output.overwrite=true").code == 0


def test_text_stays_text(report):
    page = report(hostile_rollouts())
    assert HOSTILE in page.text
    assert page.find("script") == page.find("img") == []
    assert not {"\x00", "\u202e"} & set(page.html)


def test_the_table_of_decisions_names_rules_and_settings(report):
    page = report(rollouts(40, crashed=[0]), "rules.short=output_tokens < 136")
    assert "error 1 2.5% crashed train_on_error=true" in page.text
    assert re.search("filtered: short 4 10.0% .*output_tokens < 136 rules.short", page.text)


@pytest.mark.parametrize(
    ("records", "settings", "heading"),
    [
        (rollouts(200, crashed=range(0, 200, 50)), ["failure_limit.max_failures=2"], "Stopped"),
        (rollouts(400, crashed=[n for n in range(400) if n % 5 < 3]), [], "Stopped"),
        (
            rollouts(40, run_id="sound") + rollouts(40, crashed=range(40), run_id="down"),
            ["failure_limit.on_trip=drop_run"],
            "Part of this run was dropped",
        ),
    ],
    ids=["max_failures", "steady failures", "drop_run"],
)
def test_a_trip_is_at_the_top_with_its_errors(report, records, settings, heading):
    page = report(records, *settings)
    top = page.text.partition("What happened to the records")[0]
    assert heading in top
    assert "sandbox * is gone" in top
    assert "Nothing stands out" not in page.text


def test_of_two_outages_the_one_that_tripped_is_at_the_top(report):
    records = rollouts(100, crashed=range(40, 100), error="judge is down") + rollouts(1000, crashed=range(500, 900))
    top = report([each | {"trajectory_id": n} for n, each in enumerate(records)]).text.partition("What happened")[0]
    assert "judge is down" in top
    assert "sandbox" not in top


def test_errors_are_grouped_by_kind(report):
    records = rollouts(800, crashed=range(0, 760, 10))
    for each in records[1:5]:
        each |= {
            "termination_reason": "ERROR",
            "error": 'Traceback (most recent call last):\n  File "a"\nOSError: full',
        }
    errors = report(records).text.partition("by kind")[2]
    assert re.search(r"76 ERROR sandbox \* is gone .* 4 ERROR OSError: full", errors)


def test_missing_grades_and_included_crashes_show_in_the_charts(report):
    records = rollouts(40, crashed=range(10))
    for each in records[10:20]:
        each["reward"] = None
    page = report(records, "train_on_error=true")
    assert "20 counted with no recorded reward" in bars(page, "ungraded")
    assert "record 11..12: 2 of 2 no grade" in bars(page, "ungraded")
    assert {point.split(",")[1] for point in page.find("polyline")[0]["points"].split()} == {"50.0"}


def test_one_outlier_flattens_no_histogram(report):
    records = [record(n / 100, output_tokens=100 + 10 * n) for n in range(100)] + [record(1e9, output_tokens=10**9)]
    page = report(records)
    assert len(bars(page, "plain")) == 21
    assert bars(page, "plain")[-1] == "1e+09: 1 recorded, all counted"
    assert bars(page, "admitted")[-2:] == ["1,050 to 1,090: 5 admitted", "1e+09: 1 admitted"]


@pytest.mark.parametrize(
    "rewards",
    [
        [-1.7e308, 1.7e308],
        [n * 1.7e307 for n in range(-10, 10)],
        [n * 5e-324 for n in range(20)],
        [1 + n * 2e-16 for n in range(20)],
    ],
)
def test_any_rewards_can_be_charted(report, rewards):
    page = report([record(reward, "TRUNCATION") for reward in rewards])
    assert sum(int(title.split(": ")[1].split()[0]) for title in bars(page, "plain")) == len(rewards)


def test_legends_tell_runs_apart(report):
    names = [f"{model}/lr=1e-6/seed=0/the-same-long-ending" for model in ("small", "large")]
    page = report([each for name in names for each in rollouts(40, run_id=name)])
    assert all(f"run {name}" in page.text for name in names)
    assert len(page.find("polyline")) == 2


def test_records_with_no_task_are_not_groups_with_contrast(report):
    assert "0 with contrast" in report([record(n % 2, task=None) for n in range(8)]).text


def test_a_run_of_nothing_has_a_report(report):
    assert "the input holds no records" in report([]).text


def test_a_sweep_has_one_table_with_the_values_as_typed(cli):
    cli("sweep", f"input.path={SAMPLE}", "output.dir=s", "recipe=dapo,rloo")
    cli("report", "s")
    page = Page(Path("s/report.html").read_text())
    assert len(page.find("table")) == 1
    assert re.search("job recipe status .* with contrast .* 0 dapo ready .* 1 rloo ready", page.text)
