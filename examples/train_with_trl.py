"""Teach a small real model to add two numbers and then stop, with TRL's GRPO and Admit's plug-in.

The model tends to explain itself until its tokens run out. The policy trains on those replies at reward 0, even if the
right number is in them.
"""

import argparse
import random
import re
from pathlib import Path

import torch
from datasets import Dataset
from trl import GRPOConfig

from pipeline import Policy, open_run
from pipeline.integrations.trl import AdmitGRPOTrainer

BY_STEP = """
    select step, avg((ending = 'truncation')::int) as cut_off, avg(training_reward) as training_reward
    from decisions group by step order by step
"""


def sums(count: int) -> Dataset:
    """Questions with their answers."""
    rng = random.Random(0)
    rows = []
    for _ in range(count):
        first, second = rng.randint(1, 9), rng.randint(1, 9)
        question = {"role": "user", "content": f"What is {first} + {second}?"}
        rows.append({"prompt": [question], "task_id": f"{first}+{second}", "answer": first + second})
    return Dataset.from_list(rows)


def correct(completions: list[list[dict]], answer: list[int], **_: object) -> list[float]:
    """1 for a reply whose last number is the answer."""
    numbers = [re.findall(r"\d+", completion[0]["content"]) for completion in completions]
    return [float(found[-1:] == [str(expected)]) for found, expected in zip(numbers, answer, strict=True)]


def main() -> None:
    """Train, and show from the spool how each step went."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--groups", type=int, default=2, help="of 8 rollouts each, in a step")
    parser.add_argument("--out", type=Path, default=Path("runs/trl"), help="a new folder")
    options = parser.parse_args()
    config = GRPOConfig(
        output_dir=str(options.out),
        max_steps=options.steps,
        num_generations=8,
        per_device_train_batch_size=8 * options.groups,
        max_completion_length=16,
        learning_rate=1e-5,
        gradient_checkpointing=False,
        pad_to_multiple_of=None,  # TRL would pad to 128 tokens, which only a GPU gains from.
        bf16=False,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
    )
    spool = options.out / "decisions"
    policy = Policy(train_on_truncation=True)
    AdmitGRPOTrainer(options.model, correct, config, sums(256), policy=policy, spool=spool).train()
    print("| Step | Cut off | Training reward |\n|---|---|---|")
    for step, cut_off, reward in open_run(spool).sql(BY_STEP).iter_rows():
        print(f"| {step} | {cut_off:.2f} | {reward:.2f} |")


if __name__ == "__main__":
    main()
