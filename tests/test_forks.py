"""In a forked child, Admit works or is refused at once. Each parent is a fresh process, as a user's script is."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

from tests.support import record

# An alarm ends a child that hangs, which then prints nothing.
PRELUDE = """
import json, os, signal

def in_child(name, call):
    if os.fork() == 0:
        signal.alarm(20)
        try:
            call()
            outcome = "works"
        except Exception as error:
            outcome = "refused" if "spawn" in str(error) else repr(error)
        print(json.dumps([name, outcome]), flush=True)
        os._exit(0)
    os.wait()

RECORDS = [{"task_id": 1, "termination_reason": "ENV_DONE", "reward": n} for n in (0, 1)]

def record_a_rollout():
    with pipeline.Recorder("rollouts").rollout(task_id=1) as rollout:
        rollout.complete(1)
"""


def outcomes(script):
    printed = subprocess.run([sys.executable, "-c", PRELUDE + script], stdout=subprocess.PIPE, check=True).stdout
    return dict(map(json.loads, printed.splitlines()))


def make_runs(run_of):
    records = [record(n % 2, task=n // 2, token_ids=[1, 2], loss_mask=[0, 1]) for n in range(8)]
    for name in ("jsonl", "parquet"):
        run_of(records, "batch.size=1", f"output.format={name}", name=name)


def test_after_the_parent_has_run_polars(run_of):
    make_runs(run_of)
    found = outcomes("""
import pipeline
run = pipeline.open_run("parquet")
batches = run.batches()
table_batch, json_batch = next(batches), next(pipeline.open_run("jsonl").batches())
policy = pipeline.Policy(groups={"size": 2})
gate = pipeline.Gate(policy)
gate.submit(RECORDS)
gate.save("gate.json")
for call in [
    'pipeline.open_run("jsonl")', 'run.decisions', 'run.sql("FROM decisions")', 'run.batches()', 'next(batches)',
    'table_batch.to_numpy()', 'table_batch.to_dicts()', 'table_batch.share(0, 2)', 'json_batch.records',
    'pipeline.admit(RECORDS)', 'pipeline.Gate(policy)', 'pipeline.Gate.restore("gate.json")', 'gate.submit(RECORDS)',
    'gate.flush()', 'gate.metrics()', 'gate.save("other.json")', 'gate.wanted()',
    'json_batch.share(0, 2).to_numpy()', 'json_batch.to_dicts()', 'record_a_rollout()',
]:
    in_child(call, lambda: eval(call))
""")
    working = ["json_batch.share(0, 2).to_numpy()", "json_batch.to_dicts()", "record_a_rollout()"]
    assert len(found) == 20
    assert {call: outcome for call, outcome in found.items() if outcome != "refused"} == dict.fromkeys(working, "works")


def test_a_child_forked_before_polars_has_run_works_but_takes_over_no_reading(run_of):
    make_runs(run_of)
    found = outcomes("""
from pipeline import admit, open_run
batches = open_run("jsonl").batches()
next(batches)
in_child("admit", lambda: admit(RECORDS))
in_child("load", lambda: [batch.records for batch in open_run("parquet").batches()])
in_child("read on", lambda: next(batches))
assert len(list(batches)) == 3
""")
    expected = "works" if sys.platform == "linux" else "refused"
    assert found == {"admit": expected, "load": expected, "read on": "refused"}


def test_a_refused_child_leaves_its_parents_reading_alone(cli):
    lines = "\n".join(json.dumps(record(task=n, text="x" * 100_000)) for n in range(800))
    Path("in.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 1))
    cli("run", "input.path=in.jsonl.gz", "output.dir=out", "output.payload=false")
    found = outcomes("""
import gc, pipeline
batches = pipeline.open_run("out").batches()
first = next(batches)
def read_on():
    try:
        next(batches)
    except pipeline.Refused:
        pass
    gc.collect()
    next(batches)
in_child("read on", read_on)
assert len(first) + sum(map(len, batches)) == 800
""")
    assert found == {"read on": "refused"}


def test_a_child_that_imports_admit_only_after_the_fork():
    found = outcomes("""
def admit():
    import polars, pipeline
    pipeline.admit(RECORDS)

in_child("before", admit)
import polars
polars.DataFrame(RECORDS).lazy().group_by("task_id").len().collect()
in_child("after", admit)
""")
    assert found == {"before": "works", "after": "refused"}
