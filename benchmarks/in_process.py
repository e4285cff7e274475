"""`admit()` beside verl. Needs the integrations environment."""

import time
from statistics import median

import numpy as np
import torch
from verl.trainer.ppo import core_algos

from benchmarks.harness import show
from benchmarks.workloads import headers
from pipeline import Policy, admit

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
    mask = torch.ones_like(rewards)
    index = table["group_id"].to_numpy()
    return lambda: estimator(rewards, mask, index)


def compare(count, repeats):
    """One row of the table: the milliseconds that each way takes for so many rollouts."""
    table = headers(count, np.random.default_rng(0))
    dicts = table.to_dicts()
    calls = [
        lambda: admit(table, POLICY),
        lambda: admit(dicts, POLICY),
        verl_call(core_algos.compute_grpo_outcome_advantage, table),
        verl_call(core_algos.compute_grpo_vectorized_outcome_advantage, table),
    ]
    return f"{count:,}", *(f"{1000 * seconds:,.1f}" for seconds in medians(calls, repeats))


if __name__ == "__main__":
    header = ("rollouts", "admit(table) ms", "admit(dicts) ms", "verl loop ms", "verl vectorised ms")
    show(header, [compare(1024, repeats=101), compare(1_000_000, repeats=1)])
