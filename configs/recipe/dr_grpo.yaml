# @package _global_
# Dr. GRPO: reward minus the group's mean. Without the division, nearly solved tasks get no extra weight.
advantage:
  estimator: dr_grpo
