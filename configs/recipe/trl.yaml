# @package _global_
# TRL's GRPO with mask_truncated_completions: a cut-off rollout doesn't train, but its grade stays in the baseline.
advantage:
  estimator: grpo
  epsilon: 1.0e-4
  keep_in_baseline: [truncation]
