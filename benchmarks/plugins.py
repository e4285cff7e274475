"""What `AdmitGRPOTrainer` adds to a step of 1,024 rollouts. Needs the integrations environment.

The time of TRL's own methods is taken away from that of the plug-in's, within each real training step. That leaves all
that the plug-in does, and is far steadier than the difference between two trainers' steps.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median
from unittest.mock import patch

import datasets
import trl
from transformers import PrinterCallback

from benchmarks.harness import show
from pipeline import Policy
from pipeline.integrations.trl import AdmitGRPOTrainer
from pipeline.integrations.trl.rewards import RewardCall
from tests.integrations.tiny import ON_CPU, model_for, tokenizer_for

ROLLOUTS, GROUP_SIZE, STEPS, BUDGET = 1024, 8, 21, 32
HOOKS = ("_generate", "_calculate_rewards", "_generate_and_score_completions", "_compute_loss")
POLICIES = {
    "default": Policy(),
    "a rule, a penalty term and whitening": Policy(
        input={"keep": ["level"]},
        rules={"not_trivial": "level > 0"},
        penalty={"terms": {"wordy": "1 - reward_components.brief"}},
        advantage={"whiten": "tokens"},
    ),
    "the measure repetition": Policy(measures=["repetition"]),
}


def correct(completion_ids, **_):
    return [float(ids[0] % 2) for ids in completion_ids]


def brief(completion_ids, **_):
    return [1 / len(ids) for ids in completion_ids]


class Scripted(AdmitGRPOTrainer):
    """Random replies, of which a tenth are cut off."""

    def _generate_single_turn(self, prompt_ids, images, num_generations):
        lengths = [BUDGET if random.random() < 0.1 else random.randrange(1, BUDGET) for _ in prompt_ids]
        ends = [[] if length == BUDGET else [self._tokenizer.eos_token_id] for length in lengths]
        return [random.choices(range(3, 9), k=n) + end for n, end in zip(lengths, ends, strict=True)], None, None


def added_milliseconds(policy, folder, clock):
    """For each step but the first, which also imports and warms up."""
    tokenizer = tokenizer_for(["a", "b", "c", "d", "e", "f"])
    prompts = {"prompt": [[{"role": "user", "content": f"a b {n}"}] for n in range(512)], "level": range(512)}
    sizes = {"num_generations": GROUP_SIZE, "per_device_train_batch_size": ROLLOUTS, "max_completion_length": BUDGET}
    config = trl.GRPOConfig(
        folder, max_steps=STEPS, gradient_checkpointing=False, pad_to_multiple_of=None, **sizes, **ON_CPU
    )
    trainer = Scripted(
        model_for(tokenizer),
        [correct, brief],
        config,
        datasets.Dataset.from_dict(prompts),
        processing_class=tokenizer,
        policy=policy,
        spool=Path(folder, "spool"),
    )
    trainer.remove_callback(PrinterCallback)
    seconds = Counter()

    def counted(owner, name, sign):
        method = getattr(owner, name)

        def timed(*arguments, **options):
            started = clock()
            result = method(*arguments, **options)
            seconds[trainer.state.global_step] += sign * (clock() - started)
            return result

        return patch.object(owner, name, timed)

    with ExitStack() as patches:
        for name in HOOKS:
            patches.enter_context(counted(AdmitGRPOTrainer, name, 1))
            patches.enter_context(counted(trl.GRPOTrainer, name, -1))
        # TRL calls the plug-in's guard around each reward function. The cheap functions are counted with it.
        patches.enter_context(counted(RewardCall, "_call", 1))
        trainer.train()
    return [1000 * seconds[step] for step in range(1, STEPS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a machine that isn't idle")
    clock = time.process_time if parser.parse_args().cpu_time else time.perf_counter
    random.seed(0)
    rows = []
    for name, policy in POLICIES.items():
        with tempfile.TemporaryDirectory() as folder:
            added = added_milliseconds(policy, folder, clock)
        rows.append((name, f"{median(added):.1f}", f"{mean(added):.1f}", f"{max(added):.1f}"))
    show(("policy", "median ms added to a step", "mean", "most"), rows)


if __name__ == "__main__":
    main()
