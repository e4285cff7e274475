import json
import os
import subprocess
from itertools import product
from pathlib import Path

from pipeline.sources import scan
from tests.support import ADMIT, SAMPLE, admitted, decisions, manifest, record, refusal, write_jsonl

SWEEP = ("sweep", f"input.path={SAMPLE}", "output.dir=s")


def test_each_job_equals_the_single_run_and_the_input_is_read_once(cli, monkeypatch):
    scans, start_scan = [], scan.start_scan
    monkeypatch.setattr(scan, "start_scan", lambda *args, **options: scans.append(1) or start_scan(*args, **options))
    axes = {"reward.weights": ["null", "{format:2}"], "recipe": ["dapo", "rloo"], "groups.by": ["null", "[synthetic]"]}
    assert cli(*SWEEP, *(f"{key}={','.join(values)}" for key, values in axes.items())).code == 0
    assert len(scans) == 1
    for number, values in enumerate(product(*axes.values())):
        settings = (f"{key}={value}" for key, value in zip(axes, values, strict=True))
        cli("run", SWEEP[1], f"output.dir=one{number}", "output.payload=false", *settings)
        assert decisions(f"s/{number}").equals(decisions(f"one{number}"))
        assert manifest(f"s/{number}")["key"] == manifest(f"one{number}")["key"]


def test_tripped_and_empty_jobs_are_rows(cli):
    result = cli(*SWEEP, "failure_limit.max_failures=0,null", 'where=choice("reward > 5","reward >= 0")')
    statuses = [line.split()[5] for line in result.out.splitlines()[3:7]]
    assert (result.code, statuses) == (0, ["failure_limit_exceeded"] * 2 + ["empty", "ready"])


def test_a_rerun_skips_finished_jobs_and_leaves_no_stale_ones(cli):
    cli(*SWEEP, "batch.size=range(1,3)")
    assert "3 jobs in s; 2 had finished before" in cli(*SWEEP, "batch.size=range(1,4)").out
    assert "more jobs" in refusal(cli(*SWEEP, "batch.size=1,2"))
    cli(*SWEEP, "batch.size=5,2", "output.overwrite=true")
    assert [manifest(f"s/{job}")["config"]["batch"]["size"] for job in sorted(os.listdir("s"))] == [5, 2]


def test_a_bad_job_is_refused_before_any_runs(cli):
    assert "batch.size=0" in refusal(cli(*SWEEP, "batch.size=1,0"))
    assert "absent" in refusal(cli(*SWEEP, "groups.by=task_id,absent"))
    assert os.listdir() == []


def test_run_dash_m_writes_payloads_for_several_inputs(cli):
    write_jsonl("a.jsonl", [record(1)])
    write_jsonl("b.jsonl", [record(0)])
    printed = cli("run", "-m", "input.path=a.jsonl,b.jsonl", "output.dir=s", "--json").out
    assert json.loads(printed) == [manifest("s/0"), manifest("s/1")]
    assert [admitted(f"s/{job}")[0]["reward"] for job in (0, 1)] == [1, 0]


def test_the_joblib_launcher_and_listed_parameters(cli):
    Path("grid.yaml").write_text("defaults: [config, _self_]\nhydra: {sweeper: {params: {batch.size: '4,8'}}}\n")
    settings = ("-cd", ".", "-cn", "grid", "train_on_timeout=false,true", "--json")
    launched = subprocess.run([*ADMIT, *SWEEP, *settings, "hydra/launcher=joblib"], capture_output=True, check=True)
    here = cli(*SWEEP, *settings, "output.dir=t")
    assert len({job["key"] for job in json.loads(here.out)}) == 4
    assert [job["key"] for job in json.loads(launched.stdout)] == [job["key"] for job in json.loads(here.out)]
    assert sorted(os.listdir()) == ["grid.yaml", "s", "t"]
