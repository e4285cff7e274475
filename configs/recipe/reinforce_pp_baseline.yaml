# @package _global_
# REINFORCE++ with a baseline: reward minus the group's mean, whitened over each batch's tokens.
advantage:
  estimator: dr_grpo
  whiten: tokens
  epsilon: 1.0e-8
