"""One rank of a training step with the loss of docs/trainers.md: `python -m tests.integrations.two_ranks RANK`.

It reads the run `out` in the current folder, and saves its gradients there.
"""

import sys

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from pipeline import open_run
from tests.integrations import page
from tests.integrations.tiny import model_for, tokenizer_for

MEANS = ("tokens", "rollouts", "groups")


def new_model():
    return model_for(tokenizer_for(map(str, range(40))))


def gradients(model, rank, world_size, micro_batches):
    """The gradient of each batch, for each `mean_over`."""
    [block] = (block for block in page.blocks() if "def backward" in block)
    backward = page.run(block, {})["backward"]
    found = {}
    for share in open_run("out").batches(rank, world_size):
        for mean_over in MEANS:
            model.zero_grad()
            backward(model, share, world_size, micro_batches, mean_over)
            found[f"{share.batch_id} {mean_over}"] = torch.cat([each.grad.flatten() for each in model.parameters()])
    return found


if __name__ == "__main__":
    own_rank = int(sys.argv[1])
    distributed.init_process_group("gloo", store=distributed.FileStore("store", 2), rank=own_rank, world_size=2)
    torch.save(gradients(DistributedDataParallel(new_model()), own_rank, 2, micro_batches=3), f"rank-{own_rank}.pt")
    distributed.destroy_process_group()
