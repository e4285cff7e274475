"""Admit's advantages and penalties, against verl's and TRL's own functions."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from trl.rewards import get_soft_overlong_punishment
from verl.trainer.ppo import core_algos

from pipeline import Policy, admit
from tests.support import record

VERL = {
    "grpo": core_algos.compute_grpo_outcome_advantage,
    "dr_grpo": partial(core_algos.compute_grpo_outcome_advantage, norm_adv_by_std_in_grpo=False),
    "rloo": core_algos.compute_rloo_outcome_advantage,
}
every_estimator = pytest.mark.parametrize("estimator", VERL)
five_seeds = pytest.mark.parametrize("seed", range(5))
close_to = partial(pytest.approx, abs=1e-5)


def ragged_groups(seed, reasons=("ENV_DONE",)):
    """100 interleaved groups of 2 to 16, with pass/fail, partial or signed rewards."""
    rng = random.Random(seed)
    kinds = [lambda: float(rng.random() < 0.5), rng.random, lambda: rng.gauss(0, 5)]
    records = [
        record(draw(), rng.choice(reasons), task=f"task-{task}")
        for task, draw in enumerate(rng.choices(kinds, k=100))
        for _ in range(rng.randint(2, 16))
    ]
    rng.shuffle(records)
    return records


def ours(records, estimator, flags=None, **advantage):
    return admit(records, Policy(**flags or {}, advantage={"estimator": estimator, **advantage}))["advantage"].to_list()


def verls(records, estimator, dtype=torch.float64):
    rewards = torch.tensor([[each["reward"]] for each in records], dtype=dtype)
    groups = np.array([each["task_id"] for each in records], dtype=object)
    return VERL[estimator](rewards, torch.ones_like(rewards), groups)[0][:, 0].tolist()


@every_estimator
@five_seeds
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_advantages_agree_with_verl(estimator, seed, dtype):
    records = ragged_groups(seed)
    assert ours(records, estimator) == close_to(verls(records, estimator, dtype))


@every_estimator
@five_seeds
def test_keep_in_baseline_is_verl_with_the_loss_masked(estimator, seed):
    records = ragged_groups(seed, ("ENV_DONE", "ENV_DONE", "TRUNCATION", "TIMEOUT"))
    masked = [
        advantage if each["termination_reason"] == "ENV_DONE" else None
        for each, advantage in zip(records, verls(records, estimator), strict=True)
    ]
    assert ours(records, estimator, keep_in_baseline=["truncation", "timeout"]) == close_to(masked)
    assert ours(records, estimator) != close_to(masked)


@every_estimator
def test_by_default_a_left_out_rollout_leaves_the_baseline(estimator):
    finished = ragged_groups(0)
    cut_off = ragged_groups(1, ("TRUNCATION",))
    assert ours(finished + cut_off, estimator) == close_to(verls(finished, estimator) + [None] * len(cut_off))


@every_estimator
def test_an_included_rollout_is_a_zero_to_verl(estimator):
    records = ragged_groups(0, ("ENV_DONE", "TRUNCATION"))
    zeroed = [each | {"reward": 0.0} if each["termination_reason"] == "TRUNCATION" else each for each in records]
    assert ours(records, estimator, {"train_on_truncation": True}) == close_to(verls(zeroed, estimator))


@every_estimator
def test_a_lone_rollout_gets_zero_where_verl_gives_its_reward(estimator):
    assert ours([record(0.7)], estimator) == [0]
    assert verls([record(0.7)], estimator) == close_to([0.7])


def test_float32_noise_is_no_contrast_where_verl_trains_on_it():
    records = [record(float(reward)) for reward in (np.float32(10), np.nextafter(np.float32(10), np.float32(11)))]
    assert ours(records, "grpo") == [0, 0]
    assert max(map(abs, verls(records, "grpo", torch.float32))) > 0.25


@pytest.mark.parametrize(("max_tokens", "buffer"), [(100, 20), (100, 100), (100, 1), (2048, 512)])
def test_the_overlong_penalty_agrees_with_trl(max_tokens, buffer):
    lengths = range(max_tokens + 10)
    policy = Policy(penalty={"overlong": {"max_tokens": max_tokens, "buffer": buffer}})
    decisions = admit([record(output_tokens=length) for length in lengths], policy)
    expected = get_soft_overlong_punishment(max_tokens, buffer)([[0] * length for length in lengths])
    assert (decisions["shaped_reward"] - decisions["training_reward"]).to_list() == close_to(expected)
