"""The documented loss gives the same gradient on two real processes, with micro-batches, as on one."""

import os
import random
import subprocess
import sys

import torch

from tests.integrations.two_ranks import gradients, new_model
from tests.support import ROOT, record
from tests.trainers.support import ragged_records, tokens


def test_two_processes_give_the_gradient_of_one(run_of):
    # The second batch has two rows for six micro-batches, and a timeout that gives none.
    short_batch = [record(1, **tokens(2, 9)), record(0, **tokens(3, 1)), record(None, "TIMEOUT")]
    run_of(ragged_records(random.Random(1), groups=7) + short_batch, "batch.size=7", "train_on_timeout=true")
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "tests.integrations.two_ranks"]
    ranks = [subprocess.Popen([*command, str(rank)], env=loopback) for rank in range(2)]
    try:
        assert [rank.wait(600) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    expected = gradients(new_model(), rank=0, world_size=1, micro_batches=1)
    assert len(expected) == 6
    assert not torch.allclose(expected["0 tokens"], expected["0 rollouts"], atol=1e-4)
    assert not torch.allclose(expected["0 tokens"], expected["0 groups"], atol=1e-4)
    for rank in range(2):
        for name, gradient in torch.load(f"rank-{rank}.pt").items():
            assert (gradient - expected[name]).norm() <= 1e-5 * expected[name].norm(), name
