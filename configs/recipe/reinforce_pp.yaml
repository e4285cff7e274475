# @package _global_
# REINFORCE++: the reward itself, whitened over each batch's tokens. It needs no groups.
advantage:
  estimator: reinforce
  whiten: tokens
  epsilon: 1.0e-8
