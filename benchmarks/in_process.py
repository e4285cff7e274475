"""`admit()` and `Gate` beside verl. Needs the integrations environment."""

import os
import sys
import time
from statistics import median

import numpy as np
import torch
from verl.trainer.ppo import core_algos

from benchmarks.harness import show
from benchmarks.workloads import headers
from pipeline import Gate, Policy, admit

POLICY = Policy(train_on_truncation=True, groups={"size": 8})


def medians(calls, repeats):
    """Each call's median seconds, over interleaved runs."""
    seconds = [[] for _ in calls]
    for _ in range(repeats):
        for call, found in zip(calls, seconds, strict=True):
            started = time.perf_counter()
            call()
            found.append(time.perf_counter() - started)
    return list(map(median, seconds))


def verl_call(estimator, table):
    """With one token a rollout, which is the least work that verl can be given."""
    rewards = torch.tensor(table["reward"].fill_null(0).to_numpy(), dtype=torch.float32)[:, None]
    mask, index = torch.ones_like(rewards), table["group_id"].to_numpy()
    return lambda: estimator(rewards, mask, index)


def in_memory():
    rows = []
    for count, repeats in ((1024, 101), (1_000_000, 3)):
        table = headers(count, np.random.default_rng(0))
        dicts = table.to_dicts()
        estimators = (core_algos.compute_grpo_outcome_advantage, core_algos.compute_grpo_vectorized_outcome_advantage)
        calls = [lambda given=given: admit(given, POLICY) for given in (table, dicts)] + [
            verl_call(e, table) for e in estimators
        ]
        frame, listed, loop, vectorised = medians(calls, repeats)
        rows.append(
            (
                f"{count:,}",
                *(f"{1000 * s:,.1f}" for s in (frame, listed, loop, vectorised)),
                f"{loop / frame:.1f}",
                f"{loop / listed:.1f}",
            )
        )
    show(
        (
            "rollouts",
            "admit(table) ms",
            "admit(dicts) ms",
            "verl loop ms",
            "verl vectorised ms",
            "speed, table",
            "speed, dicts",
        ),
        rows,
    )


def resident():
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def gate(calls=((1, "dicts"), (64, "dicts"), (4096, "dicts"), (4096, "table"))):
    table, rows = headers(1_000_000, np.random.default_rng(0)), []
    for size, kind in calls:
        live, costs, memory = Gate(POLICY), [], []
        for part in table.iter_slices(61_440):
            given = part if kind == "table" else part.to_dicts()
            started = time.perf_counter()
            for start in range(0, len(given), size):
                live.submit(given[start : start + size])
            costs.append((time.perf_counter() - started) / len(given) * 1e6)
            memory.append(resident())
        loop = medians([verl_call(core_algos.compute_grpo_outcome_advantage, table.head(4096))], 15)[0] / 4096 * 1e6
        figures = (median(costs[:4]), median(costs[-4:]), memory[-1] - memory[3], loop, loop / median(costs))
        rows.append((f"{size:,} ({kind})", *(f"{figure:.1f}" for figure in figures)))
    show(
        ("records a call", "us a record, first quarter", "last quarter", "MB gained between", "verl loop us", "speed"),
        rows,
    )


if __name__ == "__main__":
    for benchmark in (in_memory, gate):
        if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
            benchmark()
