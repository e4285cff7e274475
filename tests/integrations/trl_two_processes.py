"""What `test_trl_plugin` runs on two processes. Each saves what it saw as `rank-<n>.pt`."""

import os
from pathlib import Path

import torch

from pipeline import AdmitError, Policy
from tests.integrations.tiny import weights
from tests.integrations.trl_plugin import CUT_OFF, RIGHT, WRONG, brief, correct, make_trainer

# Three groups of four over two processes, so the middle group is split.
REPLIES = [RIGHT, WRONG, WRONG, CUT_OFF, RIGHT, "crash<|im_end|>", WRONG, RIGHT, CUT_OFF, CUT_OFF, CUT_OFF, RIGHT]


def judge(completions, **_):
    if "crash" in str(completions):
        raise RuntimeError("the judge can't read this")
    return correct(completions)


def train(folder, processes, loss_type="dapo", **args):
    args |= {"per_device_train_batch_size": 6 // processes, "gradient_accumulation_steps": 2, "loss_type": loss_type}
    policy = Policy(measures=["sequence_tokens"])
    return make_trainer(folder, [judge, brief], replies=REPLIES, args=args, policy=policy, spool=folder / "spool")


def down_on_the_second_process(completions, **_):
    if torch.distributed.get_rank() == 1:
        raise ConnectionError("judge unreachable")
    return correct(completions)


def error_of(trainer):
    try:
        trainer.train()
    except AdmitError as error:
        return type(error).__name__, trainer.state.global_step
    return None


def run(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", GLOO_SOCKET_IFNAME="lo")
    seen = {}
    for loss_type in ("dapo", "grpo"):
        trainer = train(Path(loss_type), 2, loss_type, max_steps=2, save_strategy="steps", save_steps=1)
        trainer.train()
        seen[loss_type] = weights(trainer.model)
    resumed = train(Path("dapo"), 2, max_steps=2)
    resumed.train("dapo/trained/checkpoint-1")
    seen["resumed"] = weights(resumed.model)
    outage = make_trainer(
        Path("outage"),
        down_on_the_second_process,
        replies=[RIGHT, WRONG],
        args={"max_steps": 8},
        policy=Policy(failure_limit={"window": 40}),
        spool="outage/spool",
    )
    seen["outage"] = error_of(outage)
    seen["spool_in_use"] = error_of(train(Path("grpo"), 2))
    torch.save(seen, f"rank-{rank}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    # Imported by its own name, so that the new processes can find it.
    from tests.integrations.trl_two_processes import run as importable_run

    torch.multiprocessing.spawn(importable_run, nprocs=2)
