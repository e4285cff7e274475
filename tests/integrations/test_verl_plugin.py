"""verl's training loop with the plug-in, on the CPU and with scripted generation. See `verl_scenarios`."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf
from verl.trainer.ppo.v1 import get_trainer_cls
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer

from pipeline import Refused, open_run
from tests.integrations.isolation import run_isolated
from tests.integrations.verl_scenarios import OURS, compose

GRPO = "algorithm.adv_estimator=grpo"


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    home = tmp_path_factory.mktemp("verl")
    run_isolated("tests.integrations.verl_scenarios", home=home)

    def load(name):
        spool = home / name / "spool"
        result = json.loads((home / name / "result.json").read_text())
        return SimpleNamespace(**result, spool=spool, decisions=open_run(spool).decisions)

    return load


def trained_rollouts(steps):
    """Each rollout's rows as the actor got them, without verl's padding."""
    rollouts = {}
    for step in steps:
        for key, row in step["rows"].items():
            if key.startswith("pad"):
                assert not any(row["advantages"]) and not any(row["response_mask"])
            else:
                rollouts.setdefault(key.rpartition("_")[0], []).append(row)
    return rollouts


def assert_trains_as_decided(run, decisions=None):
    admitted = (run.decisions if decisions is None else decisions).filter(decision="admitted")
    with_rows = admitted.filter(admitted["output_tokens"] > 0)
    rollouts = trained_rollouts(run.steps)
    assert sorted(rollouts) == sorted(with_rows["trajectory_id"])
    for rollout_id, reward, advantage in with_rows.select("trajectory_id", "shaped_reward", "advantage").iter_rows():
        for row in rollouts[rollout_id]:
            assert sum(row["rm_scores"]) == pytest.approx(reward)
            assert row["advantages"] == pytest.approx([advantage * each for each in row["response_mask"]], abs=1e-6)
    assert admitted["group_id"].n_unique() == 2 * len(run.steps)


def by_task(decisions, *columns):
    """Sorted within each task, since a group's sessions reach the server in any order."""
    tasks = decisions.sort("task_id").partition_by("task_id")
    return [sorted(task.select(columns).rows(), key=str) for task in tasks]


def test_endings_are_true_and_only_admitted_rollouts_reach_the_actor(scenario, cli):
    run = scenario("endings")
    right, wrong = ("admitted", 1), ("admitted", 0)
    assert by_task(run.decisions, "decision", "reward")[:3] == [
        [wrong, right, right, ("truncation", 1)],
        [wrong, right, ("error", None), ("ungraded", None)],
        [wrong, right, ("discarded", None), ("ungraded", None)],
    ]
    crash = run.decisions.filter(decision="error").row(0, named=True)
    assert crash["error"] == "the agent loop raised ConnectionError: server unreachable"
    assert crash["environment"] == "scripted"
    assert_trains_as_decided(run)
    assert [step["metrics"]["admit/records"] for step in run.steps] == [8, 16]
    assert run.steps[0]["metrics"]["admit/admitted_share"] == 5 / 8
    assert run.left == 0
    assert cli("report", run.spool).code == 0


def test_included_rollouts_train_at_zero_and_a_crash_stays_in_the_baseline(scenario):
    run = scenario("included")
    assert run.decisions["decision"].to_list() == ["admitted"] * 8
    assert run.decisions.filter("included")["training_reward"].to_list() == [0] * 3
    assert run.decisions.filter(task_id="task-1")["advantage"].max() == pytest.approx(1.5, abs=1e-4)
    assert_trains_as_decided(run)


def test_tool_rollouts_end_truly(scenario):
    run = scenario("tools")
    assert by_task(run.decisions, "termination_reason", "turns", "tool_calls") == [
        [("ENV_DONE", 1, 0), ("ENV_DONE", 2, 1), ("ENV_DONE", 2, 1), ("ERROR", 2, 1)],
        [("ENV_DONE", 1, 0), ("LIMIT_REACHED", 1, 1), ("MAX_STEPS", 2, 2), ("TRUNCATION", 2, 1)],
    ]
    assert run.decisions["error"].drop_nulls().to_list() == ["search raised ConnectionError: sandbox is gone"]
    assert_trains_as_decided(run)


def test_each_rejected_group_is_replaced_by_exactly_one_prompt(scenario):
    run = scenario("refill")
    decided = [{decision for (decision,) in task} for task in by_task(run.decisions, "decision")]
    assert decided == [{"all_pass"}, {"admitted"}, {"truncation", "small_group"}, {"error"}, *[{"admitted"}] * 3]
    assert_trains_as_decided(run)
    assert run.left == 0


def test_a_rollout_of_several_rows_votes_once(scenario):
    run = scenario("several_rows")
    assert sorted(map(len, trained_rollouts(run.steps).values())) == [1] * 4 + [3] * 4
    assert run.decisions["advantage"].abs().to_list() == pytest.approx([0.866] * 8, abs=1e-3)
    assert_trains_as_decided(run)


def test_verls_own_advantage_step_agrees(scenario):
    def advantages(name):
        return sorted(row["advantages"][0] for rows in trained_rollouts(scenario(name).steps).values() for row in rows)

    assert scenario("verls_advantages").decisions["advantage"].null_count() == 8
    assert advantages("verls_advantages") == pytest.approx(advantages("several_rows"), abs=1e-5)


def test_rules_terms_and_whitening_see_columns_and_reward_components(scenario):
    run = scenario("own_rules")
    assert run.decisions.filter(task_id="task-0")["detail"].to_list() == ["not_trivial"] * 4
    assert sorted(run.decisions.filter(task_id="task-1")["shaped_reward"]) == [0, 0, 0.5, 1]
    assert sum(sum(row["advantages"]) for row in run.steps[0]["rows"].values()) == pytest.approx(0, abs=1e-4)
    assert_trains_as_decided(run)


def test_an_outage_stops_training_and_the_spool_admits_nothing_untrained(scenario):
    run = scenario("outage")
    assert (run.error, len(run.steps)) == ("FailureLimitExceeded", 1)
    assert open_run(run.spool).manifest["status"] == "failure_limit_exceeded"
    assert run.decisions.filter(task_id="task-2")["decision"].to_list() == ["withheld"] * 4
    assert_trains_as_decided(run)


def test_refilling_stops_when_nothing_is_admitted_for_long(scenario):
    run = scenario("starved")
    assert (run.error, run.steps) == ("Starved", [])
    assert set(run.decisions["decision"]) == {"truncation"}


def test_a_resumed_run_goes_on_with_its_counts_and_its_spool(scenario):
    run = scenario("resume")
    assert run.decisions["step"].to_list() == [step for step in (1, 2, 3, 4) for _ in range(8)]
    assert run.decisions["task_id"].n_unique() == 8
    assert [step["metrics"]["admit/records"] for step in run.steps] == [24, 32]
    assert_trains_as_decided(run, run.decisions.tail(16))


def test_groups_that_verl_finds_stale_are_discarded_and_replaced(scenario):
    run = scenario("asynchronous")
    assert run.decisions.filter(termination_reason="STALE")["decision"].unique().to_list() == ["discarded"]
    assert len(run.steps) == 3
    assert_trains_as_decided(run)


def test_with_the_strategy_wait_no_group_is_stale(scenario):
    run = scenario("waiting")
    assert run.decisions["decision"].to_list() == ["admitted"] * 16
    assert_trains_as_decided(run)


def test_a_loop_that_records_no_ending_is_refused(scenario):
    run = scenario("unrecorded")
    assert (run.error, run.steps) == ("Refused", [])


def build_trainer(*overrides):
    """This starts nothing: verl builds its sampler before any worker."""
    return get_trainer_cls("sync")(compose(*overrides))


def test_two_overrides_switch_the_plug_in_on():
    config = build_trainer(GRPO).config
    loops = OmegaConf.load(Path(config.actor_rollout_ref.rollout.agent.agent_loop_config_path))
    assert [loop.name for loop in loops] == ["single_turn_agent", "tool_agent"]
    assert config.data.gen_batch_size == 1


@pytest.mark.parametrize(
    ("overrides", "estimator"),
    [
        ([GRPO], "grpo"),
        ([GRPO, "algorithm.norm_adv_by_std_in_grpo=false"], "dr_grpo"),
        (["algorithm.adv_estimator=rloo"], "rloo"),
        (["algorithm.adv_estimator=gae"], "none"),
        ([GRPO, f"{OURS}.policy.advantage.estimator=maxrl"], "maxrl"),
    ],
)
def test_verls_advantage_settings_hold_unless_the_policy_names_an_estimator(overrides, estimator):
    assert build_trainer(*overrides).replay_buffer.policy.advantage.estimator == estimator


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([GRPO, f"{OURS}.spoool=x"], "keys are policy, spool"),
        ([GRPO, f"{OURS}.policy.train_on_trunction=true"], "Did you mean train_on_truncation"),
        ([GRPO, f"{OURS}.tool_outages=[builtins.NoSuchError]"], "tool_outages"),
        ([GRPO, f"{OURS}.policy.groups.size=8"], "rollout.n is 4"),
        ([GRPO, "algorithm.filter_groups.enable=true"], "train_on_zero_advantage=false"),
        ([GRPO, "reward.reward_model.enable=true"], "enable_resource_pool=true"),
        (["algorithm.adv_estimator=gae", f"{OURS}.policy.advantage.estimator=rloo"], "critic"),
        (["algorithm.adv_estimator=opo"], "name the policy's estimator"),
    ],
)
def test_settings_that_cant_be_honoured_are_refused_at_once(overrides, message):
    with pytest.raises(Refused, match=message):
        build_trainer(*overrides)


def test_a_verl_without_a_hook_is_refused_at_once(monkeypatch):
    monkeypatch.delattr(ReplayBuffer, "_clear_groups")
    with pytest.raises(Refused, match=r"_clear_groups\(partition_id, uids\).*pip install '\.\[verl\]'"):
        build_trainer(GRPO)
