# @package _global_
# RLOO: reward minus the mean of the group's other rollouts.
advantage:
  estimator: rloo
