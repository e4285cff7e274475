"""`AdmitGRPOTrainer`: the methods of TRL's trainer that the gate hooks into."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from accelerate.utils import gather_object
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint
from trl import GRPOTrainer

from pipeline.config.policy import Policy
from pipeline.integrations.dataset_fields import columns_to_copy, task_fields
from pipeline.integrations.hooks import require_attributes, require_methods
from pipeline.integrations.trl.grades import Component, add_grades, distinct_names, optional_names, require_known
from pipeline.integrations.trl.ranks import on_main_process
from pipeline.integrations.trl.rewards import RewardCall
from pipeline.integrations.trl.rollouts import Generation
from pipeline.integrations.trl.settings import limits_of, policy_for
from pipeline.integrations.trl.step_gate import StepGate, Verdict
from pipeline.integrations.trl.tools import ToolOutages
from pipeline.vocabulary import Record

_METHODS = {
    "_generate": ["prompts"],
    "_calculate_rewards": ["inputs", "prompts", "completions", "completion_ids_list"],
    "_generate_and_score_completions": ["inputs"],
    "_compute_loss": ["model", "inputs"],
    "_save_checkpoint": ["model", "trial"],
    "_get_output_dir": ["trial"],
}
_ATTRIBUTES = (
    "_logs", "_metrics", "_tokenizer", "beta", "environments", "eos_token_ids", "loss_type",
    "mask_truncated_completions", "reward_func_names", "reward_weights", "tools",
)  # fmt: skip
_LOSSES_OVER_ROLLOUTS = ("grpo", "sapo", "dr_grpo", "luspo")


class AdmitGRPOTrainer(GRPOTrainer):  # type: ignore[misc]
    """TRL's `GRPOTrainer`, training only on the rollouts that `policy` admits, with the policy's advantages.

    It takes all of `GRPOTrainer`'s arguments, and these:

    - `policy`: what trains. The group and batch sizes come from TRL's settings.
    - `spool`: a new folder for the decisions, which `admit report` reads.
    - `optional_rewards`: the reward functions, or their names, whose `None` means "doesn't apply".
      From any other function `None` leaves the rollout without a grade, as an exception from any function does.
    - `tool_outages`: the exceptions of tools that are not the model's fault. They end the rollout as an error.
    - `max_rejected_groups`: how many groups in a row may be rejected, as for `Gate`.

    `train()` raises `FailureLimitExceeded` or `Starved` on every process at once.
    """

    def __init__(
        self,
        *arguments: Any,
        policy: Policy | None = None,
        spool: str | os.PathLike[str] | None = None,
        optional_rewards: str | Iterable[str | Callable[..., object]] = (),
        tool_outages: type[BaseException] | Iterable[type[BaseException]] = (),
        max_rejected_groups: int | Literal["auto"] | None = "auto",
        **options: Any,
    ) -> None:
        require_methods("trl", GRPOTrainer, _METHODS)
        given = Policy.model_validate(policy or {})
        super().__init__(*arguments, **options)
        require_attributes("trl", self, _ATTRIBUTES)
        self._reward_names = distinct_names(self.reward_func_names)
        weights = self.args.reward_weights or []
        # An environment's own reward comes after the listed ones, and weighs 1.
        self._weights = [*weights, *[1.0] * (len(self._reward_names) - len(weights))]
        self.policy = policy_for(given, self.args, dict(zip(self._reward_names, self._weights, strict=True)))
        require_known(self.policy.component_names, self._reward_names, "The policy")
        optional = [optional_rewards] if isinstance(optional_rewards, str) else optional_rewards
        self._optional_rewards = optional_names(optional, self.reward_funcs, self._reward_names)
        self._tool_outages = (tool_outages,) if isinstance(tool_outages, type) else tuple(tool_outages)
        self._limits = limits_of(self.args, self.eos_token_ids, self._tokenizer.pad_token_id, bool(self.tools))
        self._gate = StepGate(self.policy, spool, max_rejected_groups)
        # The policy decides which rollouts are masked.
        self.mask_truncated_completions = False

    def train(self, resume_from_checkpoint: str | bool | None = None, *arguments: Any, **options: Any) -> Any:
        """Train as TRL does. The gate resumes from the same checkpoint, and the spool is complete however this ends."""
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = get_last_checkpoint(self.args.output_dir)
        # TRL refuses to resume without a checkpoint, and says so better than the gate could.
        if checkpoint or not resume_from_checkpoint:
            on_main_process(lambda: self._gate.start(Path(str(checkpoint)) if checkpoint else None))
        try:
            result = super().train(resume_from_checkpoint, *arguments, **options)
        except BaseException:
            # The other processes may be gone, so nothing here waits for them.
            self._gate.abandon()
            raise
        on_main_process(self._gate.finish)
        return result

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # The gate's state goes first, so that a checkpoint which is complete has it.
        folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
        on_main_process(lambda: self._gate.save(folder))
        super()._save_checkpoint(model, trial)

    def _generate(self, prompts: list[Any]) -> Any:
        outages = ToolOutages(self._tool_outages)
        if self.tools and self._tool_outages:
            require_attributes("trl", self, ["_sync_tool_dicts", "_async_tool_dicts"])
            for row in range(len(prompts)):
                outages.wrap(row, self._sync_tool_dicts[row], self._async_tool_dicts[row])
        generated = super()._generate(prompts)
        prompt_ids, completion_ids, model_masks, completions, _, _, extra_fields, _ = generated
        self._generation = Generation(
            prompts, completions, prompt_ids, completion_ids, model_masks, extra_fields, outages.errors
        )
        return generated

    def _calculate_rewards(self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any) -> Any:
        functions: list[Any] = self.reward_funcs
        calls = {
            column: RewardCall(self._reward_names[column], function, len(prompts))
            for column, function in enumerate(functions)
            if not isinstance(function, torch.nn.Module)
        }
        self.reward_funcs: list[Any] = [
            calls[column].as_reward_function() if column in calls else function
            for column, function in enumerate(functions)
        ]
        try:
            scores = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        finally:
            self.reward_funcs = functions
        own_scores = scores[self._own_rows(len(prompts))]
        self._components = [
            Component(
                name=name,
                weight=self._weights[column],
                # TRL rounds to float32, after which 0.7 is no longer at least 0.7.
                values=calls[column].values if column in calls else own_scores[:, column].tolist(),
                errors=calls[column].errors if column in calls else {},
                optional_rows=self._rows_where_optional(column, len(prompts)),
                value_if_not_applied=0.0 if name in (self.policy.reward.weights or ()) else None,
            )
            for column, name in enumerate(self._reward_names)
        ]
        return scores

    def _rows_where_optional(self, column: int, rollouts: int) -> range | frozenset[int]:
        if self._reward_names[column] in self._optional_rewards:
            return range(rollouts)
        name = self.reward_func_names[column]
        if any(type(pool[0]).__name__ == name for pool in getattr(self, "_environment_pool", {}).values()):
            # An environment's own reward is named after its class, and applies only to its rollouts.
            return frozenset(row for row, each in enumerate(self.environments) if type(each).__name__ != name)
        return frozenset()

    def _own_rows(self, rollouts: int) -> slice:
        """Where this process's rollouts lie among those of all processes."""
        start = self.accelerator.process_index * rollouts
        return slice(start, start + rollouts)

    def _generate_and_score_completions(self, inputs: list[Record]) -> Any:
        scored = super()._generate_and_score_completions(inputs)
        # A group may be split over processes, so one gate sees all the records.
        records = gather_object(self._records(inputs))
        if self.model.training:
            verdict = on_main_process(lambda: self._gate.decide(records, self.state.global_step))
        else:
            verdict = on_main_process(lambda: self._gate.evaluate(records, self.num_generations_eval))
        self._apply(verdict, scored)
        self._log_verdict(verdict)
        return scored

    def _records(self, inputs: Sequence[Record]) -> list[Record]:
        columns = columns_to_copy(inputs[0], self.policy)
        first_row = self._own_rows(len(inputs)).start
        group_size = self.num_generations if self.model.training else self.num_generations_eval
        records = self._generation.records(self._limits)
        for row, (example, record) in enumerate(zip(inputs, records, strict=True)):
            # A group takes its task from its first rollout, so no other prompt needs a digest.
            prompt = example.get("prompt") if (first_row + row) % group_size == 0 else None
            if columns or prompt is not None:
                record |= task_fields(example, columns, prompt)
            if self.policy.measures:
                record |= self._generation.content(row)
        add_grades(records, self._components)
        return records

    def _apply(self, verdict: Verdict, scored: dict[str, Any]) -> None:
        """Put in the policy's advantages, and take excluded rollouts out of the loss and its denominators."""
        advantages = scored["advantages"]
        mask = scored["completion_mask"]
        own = self._own_rows(len(advantages))
        scored["advantages"] = advantages.new_tensor(verdict.advantages[own])
        scored["completion_mask"] = mask * mask.new_tensor(verdict.trains[own])[:, None]
        scored["num_items_in_batch"] = scored["num_items_in_batch"].new_tensor(verdict.trained_tokens)
        scored["rollout_weights"] = advantages.new_tensor(verdict.rollout_weights[own])

    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> Any:
        if self.loss_type in _LOSSES_OVER_ROLLOUTS:
            # TRL divides these by the number of rows, masked or not.
            scale = inputs["rollout_weights"].max().item()
        elif self.loss_type == "bnpo":
            # TRL averages this over micro-batches, however few of their rows train.
            scale = inputs["rollout_weights"].mean().item()
        else:
            return super()._compute_loss(model, inputs)
        # The policy term is linear in the advantages, and the KL term in beta. The entropy and router terms, which
        # have denominators of their own, stay as they are.
        beta: float = self.beta
        self.beta: float = beta * (scale or 1.0)
        try:
            return super()._compute_loss(model, inputs | {"advantages": inputs["advantages"] * scale})
        finally:
            self.beta = beta

    def _log_verdict(self, verdict: Verdict) -> None:
        metrics = self._metrics["train" if self.model.training else "eval"]
        metrics["admit/admitted_share"].append(verdict.trains.mean().item())
        for name, count in verdict.metrics.items():
            # TRL logs the mean of each list, and a running count is right only as its last value.
            metrics[f"admit/{name}"] = [count]
        logged = self._logs["advantages"]
        for _ in range(min(len(logged), len(verdict.decisions))):
            logged.pop()
        logged.extend(verdict.advantages.tolist())
        self._logs["extra"]["admit_decision"].extend(verdict.decisions)
