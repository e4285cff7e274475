"""What the settings in TRL's `GRPOConfig` mean for the policy, and for how a rollout can end."""

import sys
from collections.abc import Iterable, Mapping

from trl import GRPOConfig

from pipeline.config.policy import Policy
from pipeline.errors import Refused
from pipeline.integrations.policies import names_an_estimator, with_settings, with_trainer_sizes
from pipeline.integrations.trl.rollouts import Limits


def policy_for(policy: Policy, args: GRPOConfig, reward_weights: Mapping[str, float]) -> Policy:
    """The policy that the gate applies: the user's, with TRL's sizes and, unless it names one, TRL's estimator."""
    if args.mask_truncated_completions and policy.train_on_truncation:
        raise Refused(
            "mask_truncated_completions leaves out the rollouts that the policy's train_on_truncation includes. "
            "Set mask_truncated_completions=False: the policy decides."
        )
    if not names_an_estimator(policy):
        policy = _with_trls_estimator(policy, args, reward_weights)
    if policy.advantage.estimator == "none":
        raise Refused("TRL trains on advantages, and advantage.estimator=none gives none. Choose one, such as grpo.")
    return with_trainer_sizes(
        policy,
        group_size=args.num_generations,
        batch_size=args.generation_batch_size // args.num_generations,
        group_setting="num_generations",
    )


def _with_trls_estimator(policy: Policy, args: GRPOConfig, reward_weights: Mapping[str, float]) -> Policy:
    if args.multi_objective_aggregation == "normalize_then_sum":
        advantage = {"estimator": "gdpo", "whiten": policy.advantage.whiten or "rollouts"}
        return with_settings(policy, advantage=advantage, reward={"weights": policy.reward.weights or reward_weights})
    if args.scale_rewards == "none":
        return with_settings(policy, advantage={"estimator": "dr_grpo"})
    if args.scale_rewards == "batch":
        raise Refused(
            'No estimator equals scale_rewards="batch", so name one in the policy. '
            'The nearest is Policy(advantage={"estimator": "dr_grpo", "whiten": "rollouts"}).'
        )
    return policy


def policy_for_evaluation(policy: Policy, group_size: int, groups: int) -> Policy:
    """The same rules for TRL's evaluation batches, which have their own sizes and never stop the training."""
    min_size = policy.groups.min_size and min(policy.groups.min_size, group_size)
    return with_settings(
        policy,
        groups={"size": group_size, "min_size": min_size},
        batch={"size": groups},
        failure_limit={"window": None, "max_failures": None},
    )


def limits_of(args: GRPOConfig, model_end_tokens: Iterable[int], pad_token: int, has_tools: bool) -> Limits:
    """What can end a rollout under these settings."""
    end_tokens = set(model_end_tokens)
    sampling = args.generation_kwargs or {}
    for name in ("eos_token_id", "stop_token_ids"):
        more = sampling.get(name) or []
        end_tokens.update([more] if isinstance(more, int) else more)
    if args.mask_truncated_completions:
        # This setting has its own meaning of cut off, in which padding ends a reply.
        end_tokens.add(pad_token)
    tool_rounds = sys.maxsize if args.max_tool_calling_iterations is None else args.max_tool_calling_iterations
    return Limits(
        end_tokens=frozenset(end_tokens),
        pad_token=pad_token,
        max_tokens=args.max_completion_length,
        has_stop_strings=bool(sampling.get("stop") or sampling.get("stop_strings")),
        max_tool_rounds=tool_rounds if has_tools else None,
    )
