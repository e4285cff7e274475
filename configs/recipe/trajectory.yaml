# @package _global_
# Train only on groups with contrast: the three group flags, all off.
train_on_all_fail: false
train_on_all_pass: false
train_on_zero_advantage: false
