import json
import random
import re
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pipeline.analysis.database import Database
from pipeline.analysis.findings import findings
from pipeline.runs.manifest import open_folder
from tests.support import SAMPLE, record


def healthy(seed=0, count=800):
    rng = random.Random(seed)
    records = []
    for number in range(count):
        reason = rng.choices(["completed", "ERROR", "TIMEOUT", "MAX_STEPS"], [92, 3, 3, 2])[0]
        reward = rng.randint(0, 1) if reason == "completed" else None
        place = {"environment": f"e{number // 8 % 3}", "step": number // 80, "token_budget": 4000}
        records.append(record(reward, reason, f"t{number // 8}", output_tokens=rng.randint(10, 3000), **place))
    return records


def found(run):
    with Database([open_folder(run)]) as database:
        return {finding.code: finding for finding in findings(database)}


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
        changed(lambda _, r: r["output_tokens"] > 2700, termination_reason="TIMEOUT"),
        "longest",
    ),
    "uneven_environments": (
        changed(lambda n, r: r["environment"] == "e1" and n % 3 == 0, termination_reason="TIMEOUT"),
        "e1: ",
    ),
    "uneven_tasks": (changed(lambda _, r: r["task_id"] == "t7", termination_reason="TIMEOUT"), "e1/t7: 8 of 8"),
    "errors_at_the_budget": (
        changed(lambda n, _: n % 100 == 0, termination_reason="ERROR", output_tokens=4000),
        "8 of ",
    ),
    "cut_off_with_full_reward": (changed(lambda n, _: n % 200 == 0, termination_reason="MAX_STEPS", reward=1), "4 of "),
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
    assert expected in fired[code].evidence + fired[code].next_step
    # An outage takes whole tasks with it.
    assert set(fired) - {"uneven_tasks"} == {code} - {"uneven_tasks"}


def test_an_outage_is_found_where_it_trains_as_zero(run_of):
    assert "40 x SANDBOX_LOST: no node" in found(run_of(FAULTS["outage"][0], "train_on_error=true"))["outage"].evidence


def charts(page):
    return [ElementTree.fromstring(b64decode(image)) for image in re.findall(r'base64,([^"]+)"', page)]


def test_the_report_is_one_offline_page_in_which_text_stays_text(cli, run_of):
    attack = "<script>$\\frac{"
    records = [
        each | {"error": attack, "run_id": attack if n % 2 else "\x00"} for n, each in enumerate(FAULTS["outage"][0])
    ]
    printed = json.loads(cli("report", run_of(records), "--json").out)
    page = Path("out/report.html").read_text()
    assert printed[0]["code"] == "outage"
    assert len(charts(page)) == 5
    assert "&lt;script&gt;" in page
    assert not re.search("<script|https?:", page)
    assert cli("run", "input.path=out.jsonl", "output.dir=out", "batch.size=1", "output.overwrite=true").code == 0


def test_a_sweeps_report_compares_its_policies(cli):
    cli("sweep", f"input.path={SAMPLE}", "output.dir=s", "train_on_timeout=false,true")
    cli("report", "s")
    page = Path("s/report.html").read_text()
    assert "<th>job</th><th>train_on_timeout</th></tr>" in page
    assert "timeout" in "".join(charts(page)[0].itertext())
