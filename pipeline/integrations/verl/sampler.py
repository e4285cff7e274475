"""`AdmitSampler`: the part of verl's trainer that picks each step's batch, with a gate deciding."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, cast

import polars as pl
import transfer_queue
from verl.experimental.agent_loop.tool_agent_loop import ToolAgentLoop
from verl.trainer.ppo.v1.replay_buffer import ReplayBufferAsync
from verl.trainer.ppo.v1.trainer_base import PPOTrainer

from pipeline.errors import AdmitError, Refused
from pipeline.integrations.hooks import require_attributes, require_methods
from pipeline.integrations.trainer_gate import TrainerGate
from pipeline.integrations.verl.notes import take_notes
from pipeline.integrations.verl.records import PARTITION, Group, read_groups
from pipeline.integrations.verl.rows import write_advantages, write_rewards
from pipeline.integrations.verl.settings import PluginSettings, policy_for, prepare_config

_BUFFER_METHODS = {
    "_sync_metadata_from_transfer_queue": [],
    "_terminal_eviction_reasons": ["global_steps", "partition_id"],
    "_has_enough_samples": ["global_steps", "partition_id", "batch_size", "sampleable_keys"],
    "_clear_groups": ["partition_id", "uids"],
    "_materialize_batch": ["partition_id", "selected_prompt_uids", "partition_snapshot"],
    "_wait_for_next_poll": ["partition_id", "last_debug_time"],
}
_TRAINER_METHODS = {"_compute_advantage": ["batch", "metrics"], "_save_checkpoint": []}
_LOOP_METHODS = {
    "_handle_pending_state": ["agent_data", "sampling_params"],
    "_build_assistant_message": ["content", "agent_data"],
}


class AdmitSampler(ReplayBufferAsync):  # type: ignore[misc]
    """Gives verl batches of the rollouts that the policy admits, and sends out a new prompt for each rejected group.

    It never has more groups judged than the batch has room for. So nothing is admitted and then discarded, and the
    gate holds nothing between steps. Validation is left to verl.
    """

    def __init__(self, **options: Any) -> None:
        require_methods("verl", ReplayBufferAsync, _BUFFER_METHODS)
        require_methods("verl", PPOTrainer, _TRAINER_METHODS)
        require_methods("verl", ToolAgentLoop, _LOOP_METHODS)
        super().__init__(**options)
        # verl tells a custom sampler neither the group size nor the batch size, but hands it a trainer's method.
        self._trainer = cast(Any, getattr(self.refill_fn, "__self__", None))
        require_attributes("verl", self._trainer, ["config", "parameter_sync_step"])
        config = self._trainer.config
        settings = PluginSettings.from_config(config)
        prepare_config(config)
        batch_size = config.data.train_batch_size // self._trainer.parameter_sync_step
        self.policy = policy_for(settings.policy, config, batch_size)
        self._gate = TrainerGate(self.policy, settings.spool, settings.max_rejected_groups)
        self._has_started = False
        # By row key, for the batch last handed over.
        self._advantages: dict[str, float] = {}
        # verl has no setting through which a sampler could reach these two steps.
        self._trainer._save_checkpoint = partial(self._save_checkpoint, self._trainer._save_checkpoint)
        if self.policy.advantage.estimator != "none":
            self._trainer._compute_advantage = partial(self._compute_advantage, self._trainer._compute_advantage)

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[Any, Mapping[str, float]]:
        """Wait for a batch of admitted groups. Returns verl's handle on its rows, and metrics to log.

        Raises `FailureLimitExceeded` or `Starved`, which ends the training.
        """
        if partition_id != PARTITION:
            return self._sample_for_validation(global_steps, partition_id, batch_size)
        if batch_size != self.policy.batch.size:
            raise Refused(
                f"verl asks for {batch_size} groups, but data.train_batch_size gave {self.policy.batch.size}."
            )
        if not self._has_started:
            self._gate.start(self._resumed_checkpoint(global_steps - 1))
            self._has_started = True
        gate = self._gate.gate
        # At step n, the weights have had n - 1 updates.
        gate.set_step(global_steps - 1)
        before = self._gate.records_decided
        try:
            groups, admitted = self._fill_batch(global_steps, batch_size)
        except BaseException:
            self._gate.abandon()
            raise
        gate.write_spool()
        metrics = {f"admit/{name}": count for name, count in gate.metrics().items()}
        metrics["admit/admitted_share"] = admitted.height / (self._gate.records_decided - before)
        return self._hand_over(groups, admitted), metrics

    def _sample_for_validation(self, step: int, partition_id: str, batch_size: int) -> tuple[Any, Mapping[str, float]]:
        self._sync_metadata_from_transfer_queue()
        uids = set(self.prompt_global_steps[partition_id])
        batch, metrics = super().sample(global_steps=step, partition_id=partition_id, batch_size=batch_size)
        take_notes(uids)
        return batch, metrics

    def _terminal_eviction_reasons(self, global_steps: int, partition_id: str) -> Any:
        # Only the gate rejects groups. Those that verl evicted would go uncounted.
        return set(), set(), set(), {}

    def _fill_batch(self, step: int, batch_size: int) -> tuple[dict[str, Group], pl.DataFrame]:
        """The groups of a complete batch by uid, and the decisions of their admitted rollouts."""
        held: dict[str, Group] = {}
        decided: set[str] = set()
        last_log_time = time.time()
        while True:
            self._sync_metadata_from_transfer_queue()
            arrived = self._ended_groups(step, held, most=batch_size - len(held))
            if not arrived:
                last_log_time = self._wait_for_next_poll(PARTITION, last_log_time)
                continue
            read_groups(arrived, self.partitions[PARTITION], self.policy)
            held |= arrived
            gate = self._gate.gate
            batches = gate.submit([record for group in arrived.values() for record in group.records])
            if not batches:
                # An empty call has the gate judge at once, so that new prompts go out while others still run.
                batches = gate.submit([])
            decisions = self._gate.take_decisions()
            if batches:
                return held, decisions.filter(decision="admitted")
            decided.update(decisions.get_column("trajectory_id", default=[]))
            self._replace_rejected(held, decided)

    def _ended_groups(self, step: int, held: Mapping[str, Group], most: int) -> dict[str, Group]:
        """The oldest groups whose rollouts have all ended, and that the gate hasn't seen."""
        # With the strategy `wait`, verl holds training back while an old prompt still runs.
        if not self._has_enough_samples(step, PARTITION, 0, set()):
            return {}
        sent_at = self.prompt_global_steps[PARTITION]
        crashed = self.failure_keys[PARTITION]
        ended = self.finished_keys[PARTITION] | crashed
        uids = sorted((uid for uid in sent_at if uid in ended and uid not in held), key=sent_at.__getitem__)
        return {
            uid: Group(uid, sent_at[uid], has_crashed=uid in crashed, is_stale=self._is_stale(step - sent_at[uid]))
            for uid in uids[:most]
        }

    def _is_stale(self, steps_since_sent: int) -> bool:
        limit = self.max_off_policy_threshold
        return self.max_off_policy_strategy == "drop" and limit is not None and steps_since_sent >= limit

    def _replace_rejected(self, held: dict[str, Group], decided: set[str]) -> None:
        """Until the batch is complete, a group that is wholly decided is a rejected one."""
        rejected = {
            uid for uid, group in held.items() if all(record["trajectory_id"] in decided for record in group.records)
        }
        for uid in rejected:
            del held[uid]
        if rejected:
            self._clear_groups(PARTITION, rejected)
            self.refill_fn(len(rejected))

    def _hand_over(self, groups: Mapping[str, Group], admitted: pl.DataFrame) -> Any:
        """Drop the rows of excluded rollouts, and give the others their shaped rewards."""
        excluded = {rollout_id: keys for group in groups.values() for rollout_id, keys in group.keys.items()}
        rewards: dict[str, float] = {}
        self._advantages = {}
        for rollout_id, reward, advantage in admitted.select("trajectory_id", "shaped_reward", "advantage").iter_rows():
            # An included crash has no row. It counts only in its group's baseline.
            for key in excluded.pop(rollout_id, []):
                rewards[key] = reward
                self._advantages[key] = advantage
        if not rewards:
            raise AdmitError("Every rollout of a batch crashed, so verl has no row to train on. See the workers' log.")
        if excluded:
            transfer_queue.kv_clear(keys=[key for keys in excluded.values() for key in keys], partition_id=PARTITION)
        tags = {key: self.partitions[PARTITION][key] for key in rewards}
        write_rewards(rewards, tags)
        return self._materialize_batch(PARTITION, list(groups), tags)

    def _compute_advantage(self, verls_step: Callable[..., Any], batch: Any, metrics: Any) -> Any:
        """verl's step also corrects for the rollout engine, so it runs first. Then the policy's advantages go in."""
        batch = verls_step(batch, metrics=metrics)
        write_advantages(batch.keys, self._advantages)
        return batch

    def _checkpoint_folder(self, step: int) -> Path:
        return Path(self._trainer.config.trainer.default_local_dir, f"global_step_{step}")

    def _resumed_checkpoint(self, steps_done: int) -> Path | None:
        settings = self._trainer.config.trainer
        if settings.resume_mode == "resume_path":
            return Path(settings.resume_from_path)
        return self._checkpoint_folder(steps_done) if steps_done else None

    def _save_checkpoint(self, verls_step: Callable[[], None]) -> None:
        # The gate's state goes first, so that a checkpoint which is complete has it.
        self._gate.save(self._checkpoint_folder(self._trainer.global_steps))
        verls_step()
