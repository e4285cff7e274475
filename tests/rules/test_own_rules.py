"""Users' rules, endings, formulas and penalty terms, on numbers that can be checked by hand."""

import pytest

from pipeline import Policy, Refused, admit
from tests.support import record


def columns(records, *names, **settings):
    return admit(records, Policy(**settings)).select(names).rows()


def test_the_first_rule_that_fails_is_named():
    records = [record(output_tokens=tokens, model=model) for tokens, model in [(5, "a"), (50, "b"), (5, "b"), (5, "c")]]
    records.append(record(model="a"))
    rules = {"short": "output_tokens < 10", "known": "model != 'b'"}
    assert columns(records, "decision", "detail", "counts_as_failure", rules=rules, where="model != 'c'") == [
        ("admitted", None, False),
        ("filtered", "short", False),
        ("filtered", "known", False),
        ("filtered", "where", False),
        ("filtered", "short", False),
    ]


def test_a_rule_does_not_hide_a_failure():
    assert columns([record(reason="ERROR"), record()], "decision", "detail", rules={"no": "false"}) == [
        ("error", None),
        ("filtered", "no"),
    ]


def test_rules_see_components_and_dotted_kept_fields():
    records = [
        record(reward_components={"safe": safe}, info={"level": level}) for safe, level in [(1, 1), (0, 1), (1, 9)]
    ]
    rules = {"safe": "reward_components.safe = 1", "easy": "info.level < 5"}
    assert columns(records, "detail", "component_safe", rules=rules, input={"keep": ["info.level"]}) == [
        (None, 1),
        ("safe", 0),
        ("easy", 1),
    ]


def test_a_predicate_outranks_every_table_and_the_gravest_ending_wins():
    records = [
        record(reason="ERROR", error="context window"),
        record(reason=None, output_tokens=100),
        record(reason="ENV_DONE", error="sandbox gone", output_tokens=100),
        record(reason="ENV_DONE"),
    ]
    predicates = {"truncation": "error like 'context%' or output_tokens >= 100", "error": "error like 'sandbox%'"}
    reading = {"ending_when": predicates, "endings": {"ERROR": "timeout"}}
    assert columns(records, "termination_reason", "ending", input=reading) == [
        ("ERROR", "truncation"),
        (None, "truncation"),
        ("ENV_DONE", "error"),
        ("ENV_DONE", "done"),
    ]


def test_predicates_need_neither_a_reason_nor_a_field_that_this_input_lacks():
    records = [{"task_id": "q", "reward": 1, "finished": finished} for finished in (True, False)]
    predicates = {"done": "finished", "timeout": "not finished", "error": "error is not null"}
    assert columns(records, "decision", input={"keep": ["finished"], "ending_when": predicates}) == [
        ("admitted",),
        ("timeout",),
    ]


def test_a_formula_replaces_only_a_finished_grade():
    records = [
        record(9, reward_components={"tests": 1}, output_tokens=250),
        record(9, reward_components={"tests": None}, output_tokens=250),
        record(None, reward_components={"tests": 1}, output_tokens=250),
        record(9, "MAX_STEPS", reward_components={"tests": 1}, output_tokens=250),
    ]
    reward = {"formula": "reward_components.tests - output_tokens / 1000"}
    assert columns(records, "decision", "reward", "training_reward", reward=reward, train_on_truncation=True) == [
        ("admitted", 9, 0.75),
        ("ungraded", 9, None),
        ("ungraded", None, None),
        ("admitted", 9, 0),
    ]


@pytest.mark.parametrize(
    ("formula", "value"),
    [("reward > 0", 1), ("0.1 / 3", 0.1 / 3), ("1 / 4", 0.25), (0.5, 0.5), ("reward / 0", None), ("sqrt(-1.0)", None)],
)
def test_a_formula_gives_a_finite_float_or_no_grade(formula, value):
    assert columns([record(1)], "training_reward", reward={"formula": formula}) == [(pytest.approx(value, abs=1e-15),)]


def test_the_range_applies_after_the_formula():
    assert columns([record(1)], "training_reward", reward={"formula": "reward * 5", "range": [0, 10]}) == [(0.5,)]


def test_an_unknown_cost_and_an_included_record_take_the_largest_in_their_group():
    records = [record(calls=1), record(calls=4), record(calls=None), record(reason="TIMEOUT", calls=0)]
    records += [record(reason="ERROR", calls=100), record(task="other", calls=None)]
    settings = {"penalty": {"terms": {"calls": "0.25 * calls", "flat": "1"}}, "input": {"keep": ["calls"]}}
    assert columns(records, "penalty_calls", "shaped_reward", train_on_timeout=True, **settings) == [
        (0.25, -0.25),
        (1, -1),
        (1, -1),
        (1, -2),
        (None, None),
        (0, 0),
    ]


def test_each_built_in_penalty_has_its_column():
    penalty = {"overlong": {"max_tokens": 100, "buffer": 20}, "length": {"weight": 0.5}}
    records = [record(output_tokens=45), record(output_tokens=90)]
    assert columns(records, "penalty_overlong", "penalty_length", penalty=penalty) == [(0, 0.25), (0.5, 0.5)]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"penalty": {"terms": {"size": "output_tokens - 9"}}}, r"penalty.terms.size is -4 .*greatest\(0"),
        ({"reward": {"formula": "task_id"}}, "reward.formula gives String values"),
        ({"reward": {"formula": "reward_components.tset"}}, "reward.formula names 'tset'"),
        ({"rules": {"named": "model = 'a'"}}, "rules.named needs the field model"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_its_key(settings, words):
    with pytest.raises(Refused, match=words):
        admit([record(output_tokens=5, reward_components={"test": 1})], Policy(**settings))


def test_included_is_true_just_where_a_flag_made_a_record_eligible():
    records = [record(reward_components={"a": 1}), record(reward_components={}), record(reason="TIMEOUT")]
    records += [record(reason="MAX_STEPS"), record(reason="ERROR", task="filtered")]
    settings = {"train_on_error": True, "train_on_timeout": True, "where": "task_id = 'q'"}
    got = admit(records, Policy(reward={"weights": {"a": 1}}, **settings))
    assert got["included"].to_list() == [False, True, True, False, False]


def test_models_are_compared_only_within_a_named_group():
    rewards = [(0, "small"), (0.5, "small"), (1, "large"), (1, "large")]
    centred = {"advantage": {"estimator": "dr_grpo"}}
    apart = [record(reward, model=model) for reward, model in rewards]
    assert columns(apart, "advantage", **centred) == [(-0.25,), (0.25,), (0,), (0,)]
    together = [each | {"group_id": "g"} for each in apart]
    assert columns(together, "advantage", **centred) == [(-0.625,), (-0.125,), (0.375,), (0.375,)]
