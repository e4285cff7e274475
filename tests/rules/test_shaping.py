"""Rewards, filters, group rules, advantages and batches, on numbers that can be checked by hand."""

import polars as pl
import pytest

from pipeline import Policy, Refused, admit
from tests.support import record


def column(name, records, **settings):
    return pytest.approx(admit(records, Policy(**settings))[name].to_list(), abs=1e-5)


def test_weights_replace_the_grade_and_a_missing_component_is_no_grade():
    parts = [{"a": 1, "b": 0.5}, [{"name": "a", "value": 0}, {"name": "b", "value": "1"}], {"a": 1}, '{"a": 1, "b": 1}']
    records = [record(9, reward_components=each) for each in parts] + [record(None, reward_components=parts[0])]
    weights = {"weights": {"a": 2, "b": -1}}
    assert column("training_reward", records, reward=weights) == [1.5, -1, None, 1, None]
    assert column("decision", records, reward=weights) == ["admitted", "admitted", "ungraded", "admitted", "ungraded"]
    assert column("reward", records, reward=weights) == [9, 9, 9, 9, None]
    for table in (
        pl.DataFrame(records[:1]),
        pl.DataFrame([record(9, reward_components=[{"name": "a", "value": 1.0}, {"name": "b", "value": 0.5}])]),
    ):
        assert column("training_reward", table, reward=weights) == [1.5]


def test_range_clips_and_maps():
    assert column("training_reward", [record(r) for r in (-9, -1, 0, 3, 9)], reward={"range": [-1, 3]}) == [
        0,
        0,
        0.25,
        1,
        1,
    ]


def test_penalties_add_up_and_unknown_lengths_take_the_largest():
    records = [record(1, output_tokens=n) for n in (45, 90, None)] + [record(1, "TIMEOUT", output_tokens=900)]
    penalty = {"overlong": {"max_tokens": 100, "buffer": 20, "weight": 0.5}, "length": {"weight": 0.2}}
    assert column("shaped_reward", records, penalty=penalty) == [0.9, 0.55, 0.55, None]
    assert column("shaped_reward", [record(1, output_tokens=0)], penalty=penalty) == [1]


def test_staleness_falls_back_on_the_records_step():
    records = [record(step=5, policy_step=p) for p in (5, 4, 3, 6, None)] + [record(step=None, policy_step=1)]
    assert column("decision", records, staleness={"max_lag": 1}) == ["admitted"] * 2 + ["off_policy"] * 4


def test_where_drops_false_and_null():
    records = [record(level=level, model="m") for level in (1, 2, None)]
    where = "level > 1 and model like 'm%' and termination_reason = 'ENV_DONE'"
    assert column("decision", records, where=where, input={"keep": ["level"]}) == ["filtered", "admitted", "filtered"]


@pytest.mark.parametrize(
    ("where", "remedy"),
    [("level > 1", "input.keep"), ("task_id > 7", "Ids are text"), ("reward + 1", "comparison")],
)
def test_a_where_that_cannot_apply_is_refused(where, remedy):
    with pytest.raises(Refused, match=remedy):
        admit([record(level=1)], Policy(where=where))


@pytest.mark.parametrize("term", ["cost", "0.5 * cost"])
def test_a_field_that_mixes_booleans_and_numbers_is_named(term):
    with pytest.raises(Refused, match="cost is text, as is any field or measure whose values mix booleans"):
        admit([record(cost=False), record(cost=0.5)], Policy(penalty={"terms": {"a": term}}, input={"keep": ["cost"]}))


def test_a_name_in_the_wrong_case_gets_the_right_one():
    with pytest.raises(Refused, match="Did you mean reward"):
        Policy(where="REWARD > 0")


def test_group_rules_apply_in_order():
    groups = {"small": [1], "fail": [0, 0], "negative": [-1, -1], "pass": [1, 1], "flat": [0.5, 0.5], "mixed": [0, 1]}
    records = [record(reward, task=task) for task, rewards in groups.items() for reward in rewards]
    flags = dict.fromkeys(("train_on_all_fail", "train_on_all_pass", "train_on_zero_advantage"), False)
    expected = ["small_group"] + ["all_fail"] * 4 + ["all_pass"] * 2 + ["zero_advantage"] * 2 + ["admitted"] * 2
    assert column("decision", records, groups={"size": 5}, **flags) == expected


def test_policy_step_is_in_the_key_only_without_step_and_group_id():
    records = [record(policy_step=p, **place) for place in ({}, {"step": 1}, {"group_id": "g"}) for p in (0, 1)]
    assert column("group_index", records) == [0, 1, 2, 2, 3, 3]


def test_groups_by_replaces_the_key_and_the_null_rule():
    records = [record(1, task=None, prompt="p", step=1), record(0, task=None, prompt="p", step=2), record(1, task=None)]
    assert column("advantage", records, groups={"by": ["prompt"]}, advantage={"estimator": "dr_grpo"}) == [0.5, -0.5, 0]


def test_a_group_is_placed_by_its_last_record_even_if_that_one_is_left_out():
    records = [record(task="a"), record(task="b"), record(None, "STALE", task="a"), record("?", task="b")]
    assert column("group_index", records) == [1, 0, None, None]


@pytest.mark.parametrize(
    ("advantage", "expected"),
    [
        ({}, [1.5, -0.5]),
        ({"ddof": 0, "epsilon": 0}, [3**0.5, -(3**-0.5)]),
        ({"epsilon": 0.25}, [1, -1 / 3]),
        ({"estimator": "dr_grpo"}, [0.75, -0.25]),
        ({"estimator": "rloo"}, [1, -1 / 3]),
        ({"estimator": "none"}, [None, None]),
    ],
)
def test_estimators(advantage, expected):
    assert column("advantage", [record(r) for r in (1, 0, 0, 0)], advantage=advantage) == expected + expected[1:] * 2


def test_rewards_near_the_largest_float_keep_their_advantages():
    assert column("advantage", [record(r) for r in (1.6e308, 0, 0, 0)]) == [1.5, -0.5, -0.5, -0.5]


def test_keep_in_baseline_counts_graded_records_that_only_a_flag_left_out():
    records = [
        record(1),
        record(0.25, "MAX_STEPS"),
        record(None, "MAX_STEPS"),
        record(0, "TIMEOUT"),
        record(0, "ERROR"),
    ]
    records.append(record(-5, "MAX_STEPS"))
    advantage = {"estimator": "dr_grpo", "keep_in_baseline": ["truncation"]}
    where = "coalesce(reward, 0) >= 0"
    assert column("advantage", records, advantage=advantage, where=where) == [0.375] + [None] * 5
    assert column("training_reward", records, advantage=advantage) == [1] + [None] * 5


def test_max_tokens_packs_whole_groups():
    records = [
        record(task=n, output_tokens=tokens, input_tokens=1) for n, tokens in enumerate((3, 5, 1, 49, 0, 0, 0, 0))
    ]
    assert column("batch_id", records, batch={"max_tokens": 10, "size": 3}) == [0, 0, 1, 2, 3, 3, 3, 4]
    assert column("batch_id", records, batch={"max_tokens": 10, "size": 3, "drop_last": True}) == [
        0,
        0,
        1,
        2,
        3,
        3,
        3,
        None,
    ]
    assert column("batch_id", records[:2], batch={"max_tokens": 10, "drop_last": True}) == [0, 0]


def test_unknown_lengths_never_overfill_a_batch():
    lengths = [("a", 4), ("a", None), ("b", 3), ("c", None), ("d", 1)]
    assert column("batch_id", [record(task=t, output_tokens=n) for t, n in lengths], batch={"max_tokens": 10}) == [
        0,
        0,
        1,
        2,
        3,
    ]


def test_a_seed_always_gives_the_same_shuffle():
    records = [record(task=task) for task in range(8)]
    one, two = (admit(records, Policy(batch={"shuffle_seed": seed}))["group_index"].to_list() for seed in (0, 1))
    assert sorted(one) == sorted(two) == list(range(8))
    assert one == [6, 5, 7, 0, 3, 2, 1, 4] != two


def test_the_top_of_a_range_is_exactly_1():
    for count in (1, 3):
        table = admit([record(49)] * count, Policy(reward={"range": [0, 49]}, train_on_all_pass=False))
        assert table.select("training_reward", "decision").rows() == [(1, "all_pass")] * count


@pytest.mark.parametrize(
    ("rewards", "decision"),
    [
        ((1000, 1000.0009), "zero_advantage"),
        ((1000, 1000.0011), "admitted"),
        ((0, 0.9e-12), "zero_advantage"),
        ((0, 1.1e-12), "admitted"),
    ],
)
def test_a_group_is_flat_up_to_a_millionth_of_its_rewards(rewards, decision):
    assert column("decision", list(map(record, rewards)), train_on_zero_advantage=False) == [decision] * 2
