"""TRL's own trainers, on Admit's exports and beside `recipe=trl`."""

import math
import re

import datasets
import pytest
import torch
import trl

from pipeline import open_run
from tests.integrations.tiny import ON_CPU, model_for, tokenizer_for, weights
from tests.support import SAMPLE, read_jsonl, record

pytestmark = pytest.mark.usefixtures("datasets_cache")
GROUP_SIZE, GROUPS, BUDGET = 4, 16, 4


@pytest.mark.parametrize("layout", ["sft", "dpo", "kto"])
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_offline_trainers_learn_from_an_export(cli, run_of, layout, format):
    assert cli("export", run_of(read_jsonl(SAMPLE), f"output.format={format}"), "--to", layout).code == 0
    dataset = datasets.load_dataset("json", data_files=f"{layout}.jsonl", split="train")
    tokenizer = tokenizer_for(re.findall(r"[A-Za-z_]+", SAMPLE.read_text()))
    model = model_for(tokenizer)
    before = weights(model)
    settings = {"max_steps": 8, "per_device_train_batch_size": 8, "learning_rate": 1e-2, "logging_steps": 1}
    trainer = getattr(trl, f"{layout.upper()}Trainer")(
        model=model,
        args=getattr(trl, f"{layout.upper()}Config")("trained", **settings, **ON_CPU),
        train_dataset=dataset,
        processing_class=tokenizer,
        **{} if layout == "sft" else {"ref_model": model_for(tokenizer)},
    )
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert len(trainer.train_dataset) == len(read_jsonl(f"{layout}.jsonl"))
    assert len(losses) == 8 and all(map(math.isfinite, losses))
    assert losses[-1] < losses[0]
    assert not torch.equal(weights(model), before)


def grade(completion):
    return float("yes" in completion)


def train_grpo(folder):
    """For each of three steps, the sampled records and the advantages and masks that reached TRL's loss."""
    tokenizer, steps = tokenizer_for(["yes", "no", "maybe"]), []
    # TRL's test for a cut-off takes padding for an ending too.
    endings = {tokenizer.eos_token_id, tokenizer.pad_token_id}

    def graded(completions, completion_ids, **_):
        records = []
        for number, (text, ids) in enumerate(zip(completions, completion_ids, strict=True)):
            reason = "ENV_DONE" if ids[-1] in endings else "TRUNCATION"
            records.append(record(grade(text), reason, number // GROUP_SIZE, output_tokens=len(ids)))
        steps.append({"records": records})
        return [each["reward"] for each in records]

    class Watched(trl.GRPOTrainer):
        def _generate_and_score_completions(self, inputs):
            scored = super()._generate_and_score_completions(inputs)
            steps[-1] |= {"advantages": scored["advantages"].tolist(), "trains": scored["completion_mask"].any(1)}
            return scored

    sizes = {"num_generations": GROUP_SIZE, "per_device_train_batch_size": GROUP_SIZE * GROUPS}
    model = model_for(tokenizer)
    before = weights(model)
    Watched(
        model=model,
        reward_funcs=graded,
        args=trl.GRPOConfig(
            str(folder), max_steps=3, max_completion_length=BUDGET, mask_truncated_completions=True, **sizes, **ON_CPU
        ),
        train_dataset=datasets.Dataset.from_dict({"prompt": ["yes no", "maybe"] * GROUPS}),
        processing_class=tokenizer,
    ).train()
    assert len(steps) == 3
    assert not torch.equal(weights(model), before)
    return steps


def test_the_trl_recipe_is_trl_with_truncated_completions_masked(tmp_path, run_of):
    for step in train_grpo(tmp_path):
        decisions = open_run(run_of(step["records"], "recipe=trl", "output.overwrite=true")).decisions
        assert set(decisions["decision"]) == {"admitted", "truncation"}
        trls = [value if trains else None for value, trains in zip(step["advantages"], step["trains"], strict=True)]
        assert decisions["advantage"].to_list() == pytest.approx(trls, abs=1e-5)
