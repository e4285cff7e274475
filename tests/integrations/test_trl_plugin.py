"""TRL really trains through `AdmitGRPOTrainer`."""

import copy
from pathlib import Path

import datasets
import pytest
import torch
import trl
from transformers import LlamaForSequenceClassification

from pipeline import FailureLimitExceeded, Policy, Refused, Starved, admit, open_run
from tests.integrations import trl_two_processes
from tests.integrations.byte_tokenizer import END, OTHER_END, PAD, tool_call
from tests.integrations.isolation import run_isolated
from tests.integrations.tiny import weights
from tests.integrations.trl_plugin import CUT_OFF, RIGHT, WRONG, brief, correct, logged, make_trainer

LOSS_TYPES = ["dapo", "grpo", "bnpo", "dr_grpo", "sapo", "cispo"]
MIXED = [RIGHT, WRONG, CUT_OFF, WRONG, f"yes sir{END}", RIGHT, WRONG, CUT_OFF]


def trained(folder, *arguments, **options):
    """The trainer after training, and the decisions in its spool."""
    trainer = make_trainer(folder, *arguments, spool=folder / "spool", **options)
    trainer.train()
    return trainer, open_run(folder / "spool").decisions


def assert_same_step(ours, theirs):
    """Both start from the same weights and take steps of size 1, so equal weights mean equal gradients."""
    start = weights(ours.model)
    for trainer in (ours, theirs):
        torch.manual_seed(0)
        trainer.train()
    assert (weights(theirs.model) - start).abs().max() > 1e-3
    torch.testing.assert_close(weights(ours.model), weights(theirs.model), atol=1e-6, rtol=1e-5)
    assert logged(ours, "loss") == pytest.approx(logged(theirs, "loss"), abs=1e-6)


def assert_trains_as_decided(trainer, decisions):
    advantages = torch.cat([step["advantages"] for step in trainer.scored])
    trains = [bool(row.any()) for step in trainer.scored for row in step["completion_mask"]]
    assert trains == (decisions["decision"] == "admitted").to_list()
    assert advantages.tolist() == pytest.approx(decisions["advantage"].fill_null(0).to_list(), abs=1e-6)
    tokens = sum(step["num_items_in_batch"].item() for step in trainer.scored)
    assert tokens == decisions.filter(decision="admitted")["output_tokens"].sum()


@pytest.mark.parametrize("loss_type", LOSS_TYPES)
def test_with_trls_policy_the_loss_and_gradient_are_the_stock_trainers(tmp_path, loss_type):
    args = {
        "loss_type": loss_type,
        "beta": 0.5,
        "mask_truncated_completions": True,
        "reward_weights": [1.0, 0.5],
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "max_steps": 2,
    }
    policy = Policy(advantage={"epsilon": 1e-4, "keep_in_baseline": ["truncation"]})
    ours = make_trainer(tmp_path, [correct, brief], replies=MIXED, args=args, policy=policy)
    stock = make_trainer(tmp_path, [correct, brief], replies=MIXED, args=args, stock=True)
    assert_same_step(ours, stock)


@pytest.mark.parametrize(
    "args", [{}, {"scale_rewards": "none"}, {"multi_objective_aggregation": "normalize_then_sum"}], ids=str
)
def test_trls_advantage_settings_hold_unless_the_policy_names_an_estimator(tmp_path, args):
    options = {"replies": [RIGHT, WRONG, f"yes sir{END}", WRONG, RIGHT], "args": args | {"reward_weights": [1.0, 0.3]}}
    ours = make_trainer(tmp_path, [correct, brief], policy=Policy(advantage={"epsilon": 1e-4}), **options)
    assert_same_step(ours, make_trainer(tmp_path, [correct, brief], stock=True, **options))


@pytest.mark.parametrize("loss_type", [*LOSS_TYPES, "luspo"])
def test_excluded_rollouts_count_as_if_they_had_never_been_sampled(tmp_path, loss_type):
    finished = [RIGHT, WRONG, f"yes sir{END}"]
    policy = Policy(advantage={"epsilon": 1e-4})
    args = {"loss_type": loss_type, "beta": 0.5}
    ours = make_trainer(tmp_path, [correct, brief], replies=[*finished, CUT_OFF], args=args, policy=policy)
    without = args | {"num_generations": 3, "per_device_train_batch_size": 6}
    stock = make_trainer(tmp_path, [correct, brief], replies=finished, args=without, stock=True)
    assert_same_step(ours, stock)


def test_sampled_rollouts_train_as_the_batch_job_would_decide(tmp_path, cli):
    def even(completion_ids, **_):
        return [float(ids[0] % 2) for ids in completion_ids]

    policy = Policy(train_on_all_fail=False, penalty={"length": {"weight": 0.2}})
    args = {"max_steps": 3, "max_completion_length": 120, "log_completions": True}
    trainer, decisions = trained(tmp_path, even, groups=4, args=args, policy=policy)
    assert {"admitted", "truncation"} <= set(decisions["decision"])
    assert_trains_as_decided(trainer, decisions)
    records = decisions.select("group_id", "termination_reason", "reward", "output_tokens")
    again = admit(records, policy.model_copy(update={"groups": trainer.policy.groups}))
    assert again.select("decision", "advantage").equals(decisions.select("decision", "advantage"))
    assert decisions["step"].to_list() == [0] * 16 + [1] * 16 + [2] * 16
    assert logged(trainer, "admit/records") == [16, 32, 48]
    assert logged(trainer, "admit/truncation")[-1] == (decisions["decision"] == "truncation").sum()
    table = datasets.Dataset.from_parquet(
        str(tmp_path / "trained/completions/completions_00003.parquet"), cache_dir=str(tmp_path)
    )
    assert list(table["admit_decision"]) == decisions["decision"].tail(16).to_list()
    assert list(table["advantage"]) == decisions["advantage"].tail(16).fill_null(0).to_list()
    assert cli("report", tmp_path / "spool").code == 0


@pytest.mark.parametrize(
    ("args", "early_stop"), [({}, "TRUNCATION"), ({"generation_kwargs": {"stop_strings": ["s"]}}, "ENV_DONE")]
)
def test_endings_are_true(tmp_path, args, early_stop):
    reasons = {
        RIGHT: "ENV_DONE",
        f"yes{OTHER_END}": "ENV_DONE",
        f"1234567{END}": "ENV_DONE",
        f"yes{END}{PAD}": "ENV_DONE",
        "12345678": "TRUNCATION",
        "yes": early_stop,
        f"yes{PAD}": early_stop,
        PAD: "TRUNCATION",
    }
    _, decisions = trained(tmp_path, replies=list(reasons), args=args)
    assert decisions["termination_reason"].to_list() == list(reasons.values())


def test_an_included_cut_off_trains_at_zero_and_keeps_its_grade(tmp_path):
    trainer, decisions = trained(tmp_path, replies=MIXED, policy=Policy(train_on_truncation=True))
    assert decisions.filter(ending="truncation").select("reward", "training_reward").rows() == [(1, 0)] * 2
    assert_trains_as_decided(trainer, decisions)


def search(query: str) -> str:
    """Search.

    Args:
        query: What for.
    """
    errors = {"down": ConnectionError("sandbox is gone"), "typo": KeyError("no such page")}
    if query in errors:
        raise errors[query]
    return "x" * 500 if query == "long" else query


async def fetch(query: str) -> str:
    """Fetch.

    Args:
        query: What.
    """
    return search(query)


@pytest.mark.parametrize("tool", [search, fetch])
def test_tool_rollouts_end_truly_and_only_the_models_tokens_train(tmp_path, tool):
    def after_tool(text):
        if text.rpartition("<tool_response>")[2].startswith("\nagain"):
            return tool_call(tool.__name__, "again")
        return "y" * 500 + END if "ramble" in text else RIGHT

    queries = ["fine", "typo", "down", "again", "long", "ramble"]
    replies = [WRONG, *(tool_call(tool.__name__, query) for query in queries), RIGHT]
    trainer = make_trainer(
        tmp_path,
        replies=replies,
        args={"max_completion_length": 450, "max_tool_calling_iterations": 2},
        tools=[tool],
        tool_outages=ConnectionError,
        policy=Policy(measures=["turns", "tool_calls"], groups={"min_size": 1}),
        spool=tmp_path / "spool",
    )
    trainer.after_tool = after_tool
    trainer.train()
    decisions = open_run(tmp_path / "spool").decisions
    assert decisions.select("termination_reason", "turns", "tool_calls").rows() == [
        ("ENV_DONE", 1, 0),
        ("ENV_DONE", 2, 1),
        ("ENV_DONE", 2, 1),
        ("ERROR", 2, 1),
        ("MAX_STEPS", 3, 3),
        ("LIMIT_REACHED", 1, 1),
        ("TRUNCATION", 2, 1),
        ("ENV_DONE", 1, 0),
    ]
    assert decisions["error"][3] == f"{tool.__name__} raised ConnectionError: sandbox is gone"
    assert decisions["output_tokens"][1] == len(trainer.processing_class(replies[1] + RIGHT)["input_ids"])
    assert_trains_as_decided(trainer, decisions)


def test_an_environments_reward_applies_only_to_its_own_rollouts(tmp_path):
    class Maths:
        def reset(self, **_):
            return None

        def get_reward(self):
            return 0.25

    class Broken(Maths):
        def get_reward(self):
            raise TimeoutError("no answer")

    factories = {"maths": Maths, "broken": Broken}
    columns = {"environment": ["maths", "broken"]}
    _, decisions = trained(tmp_path, replies=[RIGHT, WRONG], columns=columns, environment_factory=factories)
    assert decisions["environment"].to_list() == ["maths"] * 4 + ["broken"] * 4
    assert decisions["reward"].to_list() == [1.25, 0.25] * 2 + [None] * 4


@pytest.mark.filterwarnings("ignore:You are using `rollout_func`")
def test_a_rollout_function_can_report_endings_and_mask_its_environment(tmp_path):
    def roll_out(prompts, trainer):
        tokens = trainer.processing_class(f"yes{END}ok")["input_ids"]
        return {
            "prompt_ids": [[1, 2]] * 8,
            "completion_ids": [tokens] * 8,
            "logprobs": None,
            "env_mask": [[1, 1, 1, 1, 0, 0]] * 8,
            "termination_reason": [None, "TIMEOUT", None, "SANDBOX_LOST"] * 2,
        }

    trainer, decisions = trained(tmp_path, rollout_func=roll_out)
    assert decisions["decision"].to_list() == ["admitted", "timeout", "admitted", "error"] * 2
    assert_trains_as_decided(trainer, decisions)


def picky(completions, log_extra, **_):
    if "sir" in str(completions):
        raise ValueError("too polite")
    log_extra("seen", ["yes"] * len(completions))
    return [None if "maybe" in str(completion) else 0.5 for completion in completions]


async def picky_async(**arguments):
    return picky(**arguments)


@pytest.mark.parametrize("judge", [picky, picky_async])
@pytest.mark.parametrize("optional", [False, True])
def test_a_judges_crash_or_none_costs_only_that_rollout_its_grade(tmp_path, judge, optional):
    replies = [RIGHT, WRONG, f"yes sir{END}", f"maybe{END}", *[RIGHT] * 4]
    options = {"optional_rewards": [judge] if optional else [], "args": {"log_completions": True}}
    trainer, decisions = trained(tmp_path, [correct, judge], replies=replies, groups=8, **options)
    assert decisions["reward"].to_list() == [1.5, 0.5, None, 0 if optional else None, *[1.5] * 4] * 4
    assert decisions["decision"][2] == "ungraded"
    assert decisions["error"][2] == f"{judge.__name__} raised ValueError: too polite"
    assert_trains_as_decided(trainer, decisions)


def test_an_outage_stops_training_without_asking_the_judge_about_every_rollout(tmp_path):
    calls = []

    def judge(completions, trainer_state, **_):
        if trainer_state.global_step == 0:
            return correct(completions)
        calls.append(len(completions))
        raise ConnectionError("judge unreachable")

    trainer = make_trainer(
        tmp_path, [brief, judge], replies=[RIGHT, WRONG], groups=16, args={"max_steps": 4}, spool=tmp_path / "spool"
    )
    with pytest.raises(FailureLimitExceeded):
        trainer.train()
    run = open_run(tmp_path / "spool")
    assert trainer.state.global_step == 1
    assert calls == [64] + [1] * 16
    assert run.manifest["status"] == "failure_limit_exceeded"
    assert run.decisions["decision"].to_list() == ["admitted"] * 64 + ["ungraded"] * 64


def test_a_judge_that_never_worked_fails_even_a_short_run_and_moves_no_weight(tmp_path):
    def judge(**_):
        raise ConnectionError("judge unreachable")

    policy = Policy(reward={"weights": {"judge": 1}})
    trainer = make_trainer(tmp_path, judge, replies=[RIGHT], args={"max_steps": 3}, policy=policy)
    before = weights(trainer.model)
    with pytest.raises(FailureLimitExceeded):
        trainer.train()
    assert torch.equal(weights(trainer.model), before)


def test_training_stops_when_nothing_is_admitted_for_long(tmp_path):
    trainer = make_trainer(tmp_path, replies=[CUT_OFF], args={"max_steps": 9}, max_rejected_groups=5)
    with pytest.raises(Starved):
        trainer.train()
    assert trainer.state.global_step == 2


def test_the_spool_is_complete_after_an_interrupt(tmp_path):
    def interrupted(completions, trainer_state, **_):
        if trainer_state.global_step == 2:
            raise KeyboardInterrupt
        return correct(completions)

    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path, interrupted, replies=MIXED, args={"max_steps": 4})
    assert open_run(tmp_path / "spool").decisions.height == 16


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    Path(tmp_path, "own.py").write_text("def words(record):\n    return len(str(record['messages'][-1]).split())\n")
    options = {
        "replies": MIXED,
        "policy": Policy(measures=[f"{tmp_path}/own.py:words"]),
        "args": {"max_steps": 3, "save_strategy": "steps", "save_steps": 1},
    }
    unbroken, expected = trained(tmp_path, **options)
    resumed = make_trainer(tmp_path, spool=tmp_path / "spool", **options)
    resumed.train(str(tmp_path / "trained/checkpoint-1"))
    assert len(resumed.scored) == 2
    assert open_run(tmp_path / "spool").decisions.equals(expected)
    assert logged(resumed, "admit/records") == [8, 16, 24]
    torch.testing.assert_close(weights(resumed.model), weights(unbroken.model))
    options["args"] |= {"max_steps": 4}
    make_trainer(tmp_path, spool=tmp_path / "spool", **options).train(resume_from_checkpoint=True)
    assert open_run(tmp_path / "spool").decisions["trajectory_id"].n_unique() == 32


def test_a_stopped_run_resumes_under_changed_settings_and_into_another_spool(tmp_path):
    args = {"max_steps": 4, "save_strategy": "steps", "save_steps": 1}
    with pytest.raises(Starved):
        trained(tmp_path, replies=[CUT_OFF], args=args, max_rejected_groups=3)
    policy = Policy(train_on_timeout=True)
    options = {"policy": policy, "max_rejected_groups": None, "spool": tmp_path / "another"}
    resumed = make_trainer(tmp_path, replies=[CUT_OFF], args=args, **options)
    resumed.train(resume_from_checkpoint=True)
    assert logged(resumed, "admit/records") == [8, 16, 24, 32]
    assert open_run(tmp_path / "another").decisions["step"].unique().sort().to_list() == [1, 2, 3]


def test_a_measures_crash_costs_only_its_rollout(tmp_path):
    Path(tmp_path, "own.py").write_text("def polite(record):\n    return 1 / ('sir' not in str(record['messages']))\n")
    policy = Policy(measures=[f"{tmp_path}/own.py:polite"])
    trainer, decisions = trained(tmp_path, replies=MIXED, policy=policy, columns={"environment": [{"image": "a"}]})
    assert decisions["decision"].to_list()[3:6] == ["admitted", "invalid", "admitted"]
    assert decisions["task_id"].n_unique() == 2
    assert_trains_as_decided(trainer, decisions)


def test_a_stock_checkpoint_resumes_with_a_new_gate(tmp_path):
    make_trainer(tmp_path, replies=MIXED, stock=True, args={"save_strategy": "steps"}).train()
    make_trainer(tmp_path, replies=MIXED, args={"max_steps": 2}, spool=tmp_path / "spool").train(True)
    assert open_run(tmp_path / "spool").decisions["step"].to_list() == [1] * 8


def test_rules_formulas_and_terms_see_reward_functions_columns_and_measures(tmp_path):
    def style(completions, **_):
        return [0.7 if "sir" in str(completion) else 0.1 for completion in completions]

    policy = Policy(
        input={"keep": ["level"]},
        measures=["sequence_tokens"],
        rules={"not_trivial": "level > 0"},
        reward={"formula": "reward_components.correct * level"},
        penalty={"terms": {"flattery": "case when reward_components.style >= 0.7 then 0.5 else 0 end"}},
        advantage={"estimator": "reinforce", "whiten": "tokens"},
    )
    # A dataset's own `reward` or `status` says nothing about a rollout.
    columns = {"level": [0, 2], "task_id": ["a", "b"], "reward": [9], "status": ["pending"]}
    replies = [RIGHT, WRONG, f"yes sir{END}", WRONG]
    trainer, decisions = trained(tmp_path, [correct, style], replies=replies, columns=columns, policy=policy)
    assert decisions["task_id"].to_list() == ["a"] * 4 + ["b"] * 4
    assert decisions["detail"].head(4).to_list() == ["not_trivial"] * 4
    assert decisions["shaped_reward"].tail(4).to_list() == [2, 0, 1.5, 0]
    assert (decisions["advantage"] * decisions["output_tokens"]).sum() == pytest.approx(0, abs=1e-9)
    assert decisions["sequence_tokens"].equals(decisions["input_tokens"] + decisions["output_tokens"])
    assert_trains_as_decided(trainer, decisions)


def test_a_reward_model_and_unnamed_functions_are_components_too(tmp_path):
    probe = make_trainer(tmp_path)
    config = copy.deepcopy(probe.model.config)
    config.update({"num_labels": 1, "_name_or_path": "scorer"})
    rewards = [LlamaForSequenceClassification(config), lambda **_: [1] * 8, lambda **_: [2] * 8]
    policy = Policy(reward={"weights": {"scorer": 1, "<lambda>_2": 10}})
    processors = [probe.processing_class, None, None]
    _, decisions = trained(tmp_path, rewards, replies=MIXED[:2], policy=policy, reward_processing_classes=processors)
    assert (decisions["training_reward"] - decisions["reward"]).to_list() == pytest.approx([17] * 8)
    assert decisions["reward"].n_unique() > 1


def test_evaluation_follows_the_policy_and_reaches_neither_limit_nor_spool(tmp_path):
    def judge(completions, prompts, **_):
        return [None] * len(completions) if "held out" in str(prompts) else correct(completions)

    held_out = datasets.Dataset.from_dict({"prompt": [[{"role": "user", "content": "held out"}]] * 12})
    args = {"max_steps": 2, "eval_strategy": "steps", "eval_steps": 1, "num_generations_eval": 2}
    args |= {"per_device_eval_batch_size": 24}
    trainer, decisions = trained(tmp_path, judge, replies=MIXED, args=args, eval_dataset=held_out)
    assert decisions.height == 16
    assert logged(trainer, "eval_admit/admitted_share") == [0, 0]
    assert logged(trainer, "admit/admitted_share") == [0.75, 0.75]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": Policy(groups={"size": 8})}, "num_generations is 4"),
        ({"policy": Policy(groups={"by": "task_id"})}, "groups.by can't apply"),
        ({"policy": Policy(advantage={"estimator": "none"})}, "gives none"),
        ({"policy": Policy(reward={"weights": {"corect": 1}})}, "Did you mean correct"),
        ({"optional_rewards": ["corect"]}, "Did you mean correct"),
        ({"args": {"scale_rewards": "batch"}}, "name one in the policy"),
        ({"args": {"mask_truncated_completions": True}, "policy": Policy(train_on_truncation=True)}, "policy decides"),
    ],
)
def test_settings_that_cant_be_honoured_are_refused_at_once(tmp_path, options, message):
    with pytest.raises(Refused, match=message):
        make_trainer(tmp_path, **options)


@pytest.mark.parametrize("replacement", [None, lambda self, prompts, images: None])
def test_a_trl_without_a_hook_is_refused_at_once(tmp_path, monkeypatch, replacement):
    monkeypatch.setattr(trl.GRPOTrainer, "_generate", replacement)
    with pytest.raises(Refused, match=r"GRPOTrainer\._generate\(prompts\).*pip install '\.\[trl\]'"):
        make_trainer(tmp_path)


@pytest.fixture(scope="module")
def two_processes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-processes")
    run_isolated("tests.integrations.trl_two_processes", home=folder)
    return folder, [torch.load(folder / f"rank-{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("loss_type", ["dapo", "grpo"])
def test_two_processes_with_a_split_group_train_as_one_does(tmp_path, two_processes, loss_type):
    folder, ranks = two_processes
    alone = trl_two_processes.train(tmp_path, 1, loss_type, max_steps=2)
    alone.train()
    decisions = open_run(folder / loss_type / "spool").decisions
    assert set(decisions["decision"]) == {"admitted", "truncation", "ungraded", "small_group"}
    assert decisions.equals(open_run(tmp_path / "spool").decisions)
    for seen in ranks:
        torch.testing.assert_close(seen[loss_type], weights(alone.model), atol=1e-6, rtol=1e-5)


def test_two_processes_resume_and_stop_together(two_processes):
    folder, ranks = two_processes
    for seen in ranks:
        torch.testing.assert_close(seen["resumed"], seen["dapo"])
        assert seen["outage"] == ("FailureLimitExceeded", 2)
        assert seen["spool_in_use"] == ("Refused", 0)
    assert open_run(folder / "outage/spool").decisions.height == 48
