"""Admit's advantages and penalties, against verl's and TRL's own functions."""

import random
from functools import partial

import numpy as np
import pytest
import torch
import yaml
from omegaconf import OmegaConf
from trl.rewards import get_soft_overlong_punishment
from verl.trainer.ppo import core_algos

from pipeline import Policy, admit
from tests.integrations.trl_plugin import RIGHT, make_trainer
from tests.support import ROOT, record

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


WEIGHTS = {"correct": 1.0, "style": 0.3, "signed": 0.05}
LONGEST = 40


def recipe(name, advantage=None, **settings):
    """A shipped recipe's policy, with all the groups in one batch, as verl and TRL have them."""
    shipped = yaml.safe_load((ROOT / f"configs/recipe/{name}.yaml").read_text())["advantage"]
    return Policy(advantage=shipped | (advantage or {}), batch={"size": 1000}, **settings)


def with_lengths_and_components(records, seed):
    rng = random.Random(seed)
    for each in records:
        components = {"correct": float(rng.random() < 0.3), "style": rng.random(), "signed": rng.gauss(0, 5)}
        each.update(output_tokens=rng.randint(1, LONGEST), reward_components=components)
    return records


def verls_over_tokens(estimator, records, gamma=1.0):
    """The advantage of each rollout's first token. Between the model's tokens lie a tool's, which are masked."""
    mask = torch.zeros(len(records), 2 * LONGEST, dtype=torch.float64)
    rewards, attention = torch.zeros_like(mask), torch.zeros_like(mask, dtype=torch.int64)
    for row, each in enumerate(records):
        length = 2 * each["output_tokens"] - 1
        mask[row, :length:2] = 1
        attention[row, :length] = 1
        rewards[row, length - 1] = each["reward"]
    config = {"gamma": gamma, "gdpo_reward_keys": list(WEIGHTS), "gdpo_reward_weights": list(WEIGHTS.values())}
    advantages, _ = core_algos.get_adv_estimator_fn(estimator)(
        token_level_rewards=rewards,
        response_mask=mask,
        index=np.array([each["task_id"] for each in records], dtype=object),
        config=OmegaConf.create(config),
        non_tensor_batch={name: [each["reward_components"][name] for each in records] for name in WEIGHTS},
        batch={"prompts": torch.zeros(len(records), 0), "attention_mask": attention},
    )
    return advantages[:, 0].tolist()


def advantages_under(policy, records):
    return admit(records, policy)["advantage"].to_list()


@five_seeds
@pytest.mark.parametrize(
    ("name", "estimator"),
    [("reinforce_pp", "reinforce_plus_plus"), ("reinforce_pp_baseline", "reinforce_plus_plus_baseline")],
)
def test_reinforce_pp_agrees_with_verl(name, estimator, seed):
    records = with_lengths_and_components(ragged_groups(seed), seed)
    assert advantages_under(recipe(name), records) == close_to(verls_over_tokens(estimator, records))


@five_seeds
def test_gdpo_whitened_over_tokens_agrees_with_verl(seed):
    records = with_lengths_and_components(ragged_groups(seed), seed)
    policy = recipe("gdpo", {"whiten": "tokens"}, reward={"weights": WEIGHTS})
    assert advantages_under(policy, records) == close_to(verls_over_tokens("gdpo", records))


@five_seeds
def test_gdpo_agrees_with_trl(tmp_path, seed):
    """TRL's groups all have one size, so the ragged ones are filled up with rollouts that have no grade."""
    records = with_lengths_and_components(ragged_groups(seed), seed)
    groups = [[each for each in records if each["task_id"] == f"task-{task}"] for task in range(12)]
    places = [each for group in groups for each in group + [None] * (16 - len(group))]

    def reward_function(name):
        return lambda **_: [each and each["reward_components"][name] for each in places]

    args = {
        "multi_objective_aggregation": "normalize_then_sum",
        "reward_weights": list(WEIGHTS.values()),
        "num_generations": 16,
        "per_device_train_batch_size": len(places),
    }
    trainer = make_trainer(tmp_path, list(map(reward_function, WEIGHTS)), replies=[RIGHT], args=args, stock=True)
    trainer.train()
    trls = [value for value, each in zip(trainer.scored[0]["advantages"].tolist(), places, strict=True) if each]
    policy = recipe("gdpo", {"epsilon": 1e-4}, reward={"weights": WEIGHTS})
    assert advantages_under(policy, [each for each in places if each]) == close_to(trls)


def test_reinforce_pp_has_no_discount_where_verl_can_have_one():
    records = with_lengths_and_components(ragged_groups(0), 0)
    discounted = verls_over_tokens("reinforce_plus_plus", records, gamma=0.9)
    assert advantages_under(recipe("reinforce_pp"), records) != pytest.approx(discounted, abs=0.1)


def test_whitening_keeps_a_tiny_contrast_that_verls_epsilon_shrinks():
    records = with_lengths_and_components([record(0.0), record(1e-5)], 0)
    assert max(advantages_under(recipe("reinforce_pp"), records)) > 0.5
    assert max(verls_over_tokens("reinforce_plus_plus", records)) < 0.1
