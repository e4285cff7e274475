# Every setting, at its default. docs/settings.md explains each.
defaults:
  - _self_
  - recipe: null  # A file in recipe/, such as dapo, or one of your own.

# Included records train with a reward of exactly 0.
train_on_truncation: false
train_on_timeout: false
train_on_error: false
density_aware_training: false

# Groups whose rewards are all alike.
train_on_all_fail: true
train_on_all_pass: true
train_on_zero_advantage: true

# Your own rules.
where: null
rules: {}
measures: []
exclude_tasks: null

input:
  path: null
  format: auto
  encoding: utf-8
  scorer: null
  path_fields: null
  columns: {}
  keep: []
  endings: {}
  ending_when: {}
  default_reason: null
  order_by: null
  max_invalid_rate: 0.01
  on_conflict: refuse
  grades: null
  grades_key: null

output:
  dir: null
  format: auto
  payload: true
  overwrite: false
  incremental: false

reward:
  weights: null
  formula: null
  range: null

penalty:
  overlong:
    max_tokens: null
    buffer: null
    weight: 1.0
  length:
    weight: 0.0
  terms: {}

staleness:
  max_lag: null
  current_step: null

failure_limit:
  max_failures: null
  window: 100
  max_rate: 0.5
  on_trip: stop

groups:
  by: null
  size: null
  min_size: null
  max_wait_runs: 1

advantage:
  estimator: grpo
  epsilon: 1.0e-6
  ddof: 1
  keep_in_baseline: []
  whiten: null

batch:
  size: 64
  drop_last: false
  max_tokens: null
  shuffle_seed: null

engine: local
workers: null
ray:
  address: null
