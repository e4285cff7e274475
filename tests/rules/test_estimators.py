"""Each estimator and whitening, on numbers that can be checked by hand."""

from math import sqrt

import pytest

from pipeline import Policy, Refused, admit
from tests.support import record


def advantages(records, advantage, **settings):
    return pytest.approx(admit(records, Policy(advantage=advantage, **settings))["advantage"].to_list(), abs=1e-5)


def test_maxrl_divides_by_the_mean_unless_that_is_at_most_zero():
    records = [record(reward) for reward in (1, 0, 0, 0)] + [record(reward, task="b") for reward in (1, -1)]
    assert advantages(records, {"estimator": "maxrl"}) == [3, -1, -1, -1, 0, 0]


@pytest.mark.parametrize(
    "rewards", [(0.1, 0.2, -0.3), (0.30000001192092896, -0.10000000149011612, -0.20000000298023224)]
)
def test_maxrl_takes_a_mean_that_is_only_rounding_for_zero(rewards):
    assert advantages(list(map(record, rewards)), {"estimator": "maxrl"}) == [0, 0, 0]


def test_reinforce_needs_no_group():
    records = [record(0.5), record(0.5), record(2, task="lone"), record(3, task=None), record(1, "ERROR")]
    assert advantages(records, {"estimator": "reinforce"}) == [0.5, 0.5, 2, 3, None]


def test_gdpo_normalises_each_component_and_zeroes_those_of_an_included_record():
    records = [record(reward_components={"a": 100, "b": 0}), record(reward_components={"a": 0, "b": 0.01})]
    records += [record(task="b", reward_components={"a": 1, "b": 0})]
    records += [record(1, "TIMEOUT", task="b", reward_components={"a": 5, "b": 5})]
    gdpo = {"estimator": "gdpo", "ddof": 0, "epsilon": 0}
    assert advantages(records, gdpo, reward={"weights": {"a": 1, "b": 3}}, train_on_timeout=True) == [-2, 2, 1, -1]


def test_under_gdpo_a_group_is_flat_only_if_every_component_is():
    records = [record(reward_components={"a": a, "b": 1 - a}) for a in (0, 1)]
    records += [record(task="flat", reward_components={"a": 1, "b": 0})] * 2
    settings = {"reward": {"weights": {"a": 1, "b": 1}}, "train_on_zero_advantage": False}
    decided = admit(records, Policy(advantage={"estimator": "gdpo"}, **settings))["decision"].to_list()
    assert decided == ["admitted", "admitted", "zero_advantage", "zero_advantage"]


def test_whitening_is_over_each_batch():
    records = [record(reward, task=n) for n, reward in enumerate([1, 3, 10, 30, 7, 7, 5])]
    whitened = {"estimator": "reinforce", "whiten": "rollouts", "ddof": 0}
    assert advantages(records, whitened, batch={"size": 2}) == [-1, 1, -1, 1, 0, 0, 0]


def test_whitening_over_tokens_counts_a_rollout_once_for_each():
    records = [record(4, output_tokens=1), record(0, output_tokens=3)]
    assert advantages(records, {"estimator": "reinforce", "whiten": "tokens"}) == [1.5, -0.5]
    with pytest.raises(Refused, match="output_tokens"):
        admit([record()], Policy(advantage={"whiten": "tokens"}))


def test_an_unknown_length_counts_as_the_batchs_mean():
    records = [record(1, output_tokens=2), record(0)]
    assert advantages(records, {"estimator": "reinforce", "whiten": "tokens", "ddof": 0}) == [1, -1]


def test_a_null_advantage_takes_no_part_in_whitening():
    records = [record(1), record(0), record(9, task=None)]
    assert advantages(records, {"estimator": "dr_grpo", "whiten": "rollouts"}) == [sqrt(0.5), -sqrt(0.5), None]


def test_huge_advantages_are_whitened_like_any_others():
    records = [record(1e300), record(-1e300)]
    assert advantages(records, {"estimator": "reinforce", "whiten": "rollouts", "ddof": 0}) == [1, -1]


OWN = """
import polars as pl

def best_in_batch(batch):
    return [float(reward == batch["shaped_reward"].max()) for reward in batch["shaped_reward"]]

def from_the_median(batch):
    return pl.col("shaped_reward") - pl.col("shaped_reward").median().over("group_index")

def too_few(batch):
    return [0]

def not_a_number(batch):
    return [float("nan")] * len(batch)

def crashes(batch):
    return batch["no_such_column"]
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return lambda name: {"estimator": f"{tmp_path}/own.py:{name}"}


def test_an_own_estimator_sees_one_batch_at_a_time(own):
    records = [record(1, task="a"), record(5, task="b"), record(2, task="a"), record(1, "ERROR"), record(4, task="b")]
    assert advantages(records, own("best_in_batch"), batch={"size": 1}) == [0, 1, 1, None, 0]
    assert advantages(records, own("best_in_batch"), batch={"size": 2}) == [0, 1, 0, None, 0]
    assert advantages(records, own("from_the_median")) == [-0.5, 0.5, 0.5, None, -0.5]


@pytest.mark.parametrize(
    ("name", "words"),
    [("too_few", "one number for each row"), ("not_a_number", "no finite number"), ("crashes", "no_such_column")],
)
def test_a_faulty_estimator_is_refused(own, name, words):
    with pytest.raises(Refused, match=words):
        admit([record(0), record(1)], Policy(advantage=own(name)))


def test_a_stored_estimator_runs_only_when_it_is_named_again(own):
    stored = Policy.from_config(Policy(advantage=own("best_in_batch")).model_dump())
    with pytest.raises(Refused, match="with_code"):
        admit([record(1)], stored)
    assert admit([record(1)], stored.with_code(*stored.functions))["advantage"].to_list() == [1]
