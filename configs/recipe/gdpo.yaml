# @package _global_
# GDPO: each reward component is normalised within its group, and the weighted sum is whitened over each batch.
# Name your components, as in
#   'reward.weights={correct:1,format:0.5}'
advantage:
  estimator: gdpo
  whiten: rollouts
