"""What a `Gate` costs a record, and a training step: `python -m benchmarks.gate [calls] [steps]`."""

import sys
import tempfile
import time
from statistics import median

import numpy as np
import polars as pl

from benchmarks.harness import show
from benchmarks.workloads import GROUP_SIZE, headers
from pipeline import Gate, Policy

POLICY = Policy(train_on_truncation=True, groups={"size": GROUP_SIZE})
# Records a call, whether they are a table, and how many records are timed.
CALLS = (
    (1, False, 40_960),
    (1, True, 10_240),
    (64, False, 81_920),
    (64, True, 81_920),
    (4096, False, 327_680),
    (4096, True, 327_680),
)
PARTS = 10
STEPS = 160
STEP_RECORDS = 512


def microseconds_a_record(records, call_size):
    """The cost in each of several stretches of one stream."""
    gate = Gate(POLICY)
    part_size = len(records) // PARTS
    costs = []
    for first in range(0, len(records), part_size):
        part = [records[start : start + call_size] for start in range(first, first + part_size, call_size)]
        started = time.perf_counter()
        for call in part:
            gate.submit(call)
        costs.append((time.perf_counter() - started) / part_size * 1e6)
    return costs


def calls():
    """Groups arrive interleaved, as from asynchronous workers."""
    rows = []
    for call_size, as_table, count in CALLS:
        table = headers(count, np.random.default_rng(0))
        costs = microseconds_a_record(table if as_table else table.to_dicts(), call_size)
        figures = (median(costs), median(costs[:3]), median(costs[-3:]))
        rows.append((f"{call_size:,}", "table" if as_table else "dicts", *(f"{figure:.1f}" for figure in figures)))
    show(("records a call", "as", "us a record", "at the start", "at the end"), rows)


def steps():
    """Each step is a new run, and is flushed and saved with a spool."""
    table = headers(STEP_RECORDS, np.random.default_rng(0))
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        gate = Gate(POLICY, spool=f"{folder}/spool")
        for step in range(STEPS):
            records = table.with_columns(run_id=pl.lit(f"run-{step}")).to_dicts()
            started = time.perf_counter()
            gate.submit(records)
            gate.flush()
            gate.save(f"{folder}/gate.json")
            seconds.append(time.perf_counter() - started)
    first, last = median(seconds[:20]), median(seconds[-20:])
    show(
        ("records a step", "ms a step, first 20", f"last 20 of {STEPS}", "ratio"),
        [(f"{STEP_RECORDS}", f"{first * 1000:.1f}", f"{last * 1000:.1f}", f"{last / first:.2f}")],
    )


if __name__ == "__main__":
    for benchmark in (calls, steps):
        if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
            benchmark()
