# @package _global_
# DAPO: leave out groups without contrast (dynamic sampling) and cut-off rollouts (overlong filtering).
# That is the paper's method; verl's best DAPO run kept cut-offs and penalised them.
# Its soft length penalty depends on your token budget, so add it yourself, as in
#   penalty.overlong.max_tokens=20480 penalty.overlong.buffer=4096
train_on_truncation: false
train_on_all_fail: false
train_on_all_pass: false
train_on_zero_advantage: false
