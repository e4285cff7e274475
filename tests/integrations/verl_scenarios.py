"""What `test_verl_plugin` runs in isolation: verl's own training loop with the plug-in, on Ray and TransferQueue.

The config, data loader, agent loop and reward workers, batch padding, advantage step, metrics and checkpoint steps are
verl's. The model's server is scripted, and the actor only notes what it is given. Each scenario leaves a folder.
"""

import json
from pathlib import Path
from unittest.mock import MagicMock

import hydra
import polars as pl
import ray
import torch
import transfer_queue
import yaml
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf
from tensordict import TensorDict
from verl.experimental.reward_loop import RewardLoopManager
from verl.trainer.ppo.v1 import AgentLoopManagerTQ, get_trainer_cls

from pipeline import AdmitError
from pipeline.engines.ray_internals import without_metadata_lookup
from pipeline.integrations.verl.settings import AGENT_LOOPS
from tests.integrations import verl_plugin
from tests.integrations.byte_tokenizer import END, OTHER_END, byte_tokenizer
from tests.integrations.tiny import model_for

OURS = "+trainer.v1.sampler.sampler_kwargs"
SWITCH_ON = [
    "trainer.v1.sampler.custom_sampler.path=pkg://pipeline.integrations.verl",
    "trainer.v1.sampler.custom_sampler.name=AdmitSampler",
]
HEALTHY = "right wrong wrong polite"


def compose(*overrides):
    GlobalHydra.instance().clear()  # An earlier test may have run `admit` in this process.
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        return hydra.compose("ppo_trainer", [*SWITCH_ON, "actor_rollout_ref.rollout.n=4", *overrides])


def write_files():
    tokenizer = byte_tokenizer()
    model = model_for(tokenizer)
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids([END, OTHER_END])
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    schema = {"type": "function", "function": {"name": "search", "description": "Search.", "parameters": parameters}}
    tool = {"class_name": f"{verl_plugin.__name__}.Search", "config": {"type": "native"}, "tool_schema": schema}
    Path("tools.yaml").write_text(yaml.safe_dump({"tools": [tool]}))
    own_loop = {"name": "several_rows", "_target_": f"{verl_plugin.__name__}.RecordedSeveralRows"}
    unrecorded = {"name": "unrecorded", "_target_": f"{verl_plugin.__name__}.SeveralRows"}
    Path("loops.yaml").write_text(yaml.safe_dump([*yaml.safe_load(AGENT_LOOPS.read_text()), own_loop, unrecorded]))


def config_for(name, prompts, *overrides, agent="single_turn_agent", steps=1):
    here = Path.cwd()
    Path(name).mkdir(exist_ok=True)
    rows = [
        {
            "prompt": [{"role": "user", "content": f"{prompt} {name}-{number}"}],
            "task_id": f"task-{number}",
            "data_source": "scripted",
            "agent_name": agent,
            "level": number,
            "reward_model": {"ground_truth": "yes"},
            "extra_info": {"index": number},
        }
        for number, prompt in enumerate([*prompts, *[HEALTHY] * 12])
    ]
    pl.DataFrame(rows).write_parquet(f"{name}/prompts.parquet")
    config = compose(
        f"{OURS}.spool={here}/{name}/spool",
        "algorithm.adv_estimator=grpo",
        f"data.train_files={here}/{name}/prompts.parquet",
        f"data.val_files={here}/{name}/prompts.parquet",
        "data.val_max_samples=2",
        "data.train_batch_size=2",
        "data.shuffle=false",
        "data.filter_overlong_prompts=false",
        "data.dataloader_num_workers=0",
        "data.max_prompt_length=1000",
        f"data.max_response_length={verl_plugin.RESPONSE_LENGTH}",
        f"actor_rollout_ref.model.path={here}/model",
        "actor_rollout_ref.actor.ppo_mini_batch_size=2",
        "actor_rollout_ref.rollout.name=vllm",
        "actor_rollout_ref.rollout.calculate_log_probs=false",
        "actor_rollout_ref.rollout.agent.num_workers=1",
        f"actor_rollout_ref.rollout.agent.agent_loop_config_path={here}/loops.yaml",
        f"actor_rollout_ref.rollout.multi_turn.tool_config_path={here}/tools.yaml",
        "actor_rollout_ref.rollout.multi_turn.max_assistant_turns=2",
        "actor_rollout_ref.rollout.multi_turn.max_tool_response_length=1000",
        f"reward.custom_reward_function.path=pkg://{verl_plugin.__name__}",
        "reward.num_workers=1",
        "transfer_queue.enable=true",
        "transfer_queue.backend.SimpleStorage.num_data_storage_units=1",
        "trainer.logger=[console]",
        "trainer.val_before_train=false",
        f"trainer.total_training_steps={steps}",
        f"trainer.default_local_dir={here}/{name}/checkpoints",
        *overrides,
    )
    OmegaConf.resolve(config)
    return config


class WithoutModel:
    """Stands in for the parts of verl's trainer that need a GPU."""

    def _setup(self):
        self._init_tokenizer()
        self._init_dataloader()
        self._init_dump_executor()
        self.actor_rollout_wg = MagicMock(_dispatch_info={"actor": [0, 1]})
        self.checkpoint_manager = MagicMock()
        self.resource_pool_manager = MagicMock(get_n_gpus=lambda: 1)
        self.replay_buffer.poll_interval = 0.05
        self.steps = []
        self._load_checkpoint()

    def _compute_old_log_prob(self, batch, metrics):
        masks = transfer_queue.kv_batch_get(batch.keys, "train", ["response_mask"])["response_mask"]
        fields = TensorDict({"old_log_probs": torch.zeros_like(masks, dtype=torch.float32)}, batch_size=len(batch))
        return transfer_queue.kv_batch_put(batch.keys, "train", fields)

    def _update_actor(self, batch, metrics):
        names = ["advantages", "response_mask", "rm_scores"]
        data = transfer_queue.kv_batch_get(batch.keys, "train", names)
        rows = {key: {name: data[name][row].tolist() for name in names} for row, key in enumerate(batch.keys)}
        self.steps.append({"rows": rows})
        return batch

    def _compute_metrics(self, batch, metrics, *arguments, **options):
        super()._compute_metrics(batch, metrics, *arguments, **options)
        self.steps[-1]["metrics"] = {name: float(value) for name, value in metrics.items() if "admit/" in name}


class Cluster:
    """One set of workers for all scenarios, since each takes seconds to start."""

    def __init__(self):
        config = config_for(
            "workers", [], f"{OURS}.tool_outages=[builtins.ConnectionError]", f"{OURS}.policy.measures=[turns]"
        )
        transfer_queue.init(config.transfer_queue)
        self.rewards = RewardLoopManager(config)
        self.agents = AgentLoopManagerTQ.create(
            config=config,
            llm_client=verl_plugin.ScriptedServer(),
            reward_loop_worker_handles=self.rewards.reward_loop_worker_handles,
        )

    def train(self, name, prompts, *overrides, **options):
        config = config_for(name, prompts, *overrides, **options)
        trainer = type("Trainer", (WithoutModel, get_trainer_cls(config.trainer.v1.trainer_mode)), {})(config)
        trainer.reward_loop_manager = self.rewards
        trainer.init()
        error = None
        try:
            trainer.fit(self.agents)
        except AdmitError as raised:
            error = type(raised).__name__
        left = self.empty_the_queue(trainer.replay_buffer)
        Path(name, "result.json").write_text(json.dumps({"steps": trainer.steps, "error": error, "left": left}))

    def empty_the_queue(self, sampler):
        """Returns how many keys were left in it."""
        sampler._sync_metadata_from_transfer_queue()
        while sampler.pending_keys["train"] or sampler.running_keys["train"]:
            sampler._wait_for_next_poll("train", 0)
            sampler._sync_metadata_from_transfer_queue()
        left = transfer_queue.kv_list()
        for partition, keys in left.items():
            if keys:
                transfer_queue.kv_clear(list(keys), partition)
        return sum(map(len, left.values()))


def main():
    write_files()
    with without_metadata_lookup():
        ray.init("local", num_cpus=8, include_dashboard=False, log_to_driver=False, object_store_memory=100 << 20)
    train = Cluster().train
    endings = [
        "right wrong cut_off just_fits",
        "right wrong crash judge_crash",
        "right wrong no_grade aborted",
        HEALTHY,
    ]
    train("endings", endings, "trainer.val_before_train=true", steps=2)
    train("included", endings, f"{OURS}.policy.train_on_truncation=true", f"{OURS}.policy.train_on_error=true")
    tools = ["wrong fine typo down", "wrong again long ramble"]
    tool_settings = [f"{OURS}.policy.groups.min_size=1", f"{OURS}.policy.measures=[turns,tool_calls]"]
    train("tools", tools, *tool_settings, agent="tool_agent")
    rejected = ["right right right right", HEALTHY, "cut_off cut_off cut_off right", "crash crash crash crash"]
    train("refill", rejected, f"{OURS}.policy.train_on_all_pass=false", steps=2)
    train("several_rows", [], agent="several_rows")
    train("unrecorded", [], agent="unrecorded")
    train("verls_advantages", [], f"{OURS}.policy.advantage.estimator=none", agent="several_rows")
    train(
        "own_rules",
        [],
        f"{OURS}.policy.input.keep=[level]",
        f"{OURS}.policy.rules.not_trivial='level > 0'",
        f"{OURS}.policy.penalty.terms.flattery='case when reward_components.style >= 0.7 then 0.5 else 0 end'",
        f"{OURS}.policy.advantage.estimator=reinforce",
        f"{OURS}.policy.advantage.whiten=tokens",
    )
    down = ["judge_crash judge_crash judge_crash judge_crash"] * 12
    train("outage", [HEALTHY] * 3 + down, f"{OURS}.policy.failure_limit.window=20", steps=5)
    train("starved", ["cut_off cut_off cut_off cut_off"] * 12, f"{OURS}.max_rejected_groups=4")
    train("resume", [], "trainer.save_freq=1", steps=3)
    checkpoint = f"trainer.resume_from_path={Path.cwd()}/resume/checkpoints/global_step_1"
    train("resume", [], "trainer.save_freq=1", "trainer.resume_mode=resume_path", checkpoint, steps=2)
    train("resume", [], "trainer.save_freq=1", steps=4)
    ahead = ["trainer.v1.trainer_mode=colocate_async", "trainer.v1.sampler.max_off_policy_threshold=1"]
    train("asynchronous", [], *ahead, steps=3)
    train("waiting", [], *ahead, "trainer.v1.sampler.max_off_policy_strategy=wait", steps=2)
    transfer_queue.close()
    ray.shutdown()


if __name__ == "__main__":
    main()
