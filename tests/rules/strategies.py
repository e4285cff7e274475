from hypothesis import strategies as st

from pipeline import Policy

REASONS = ["ENV_DONE"] * 5 + ["MAX_STEPS", "TRUNCATION", "TIMEOUT", "ERROR", "STALE", "???", None]
REWARDS = st.sampled_from([0, 1, 1.0, -0.5, None, "0.5", True, "bad"]) | st.floats()
TOKENS = st.none() | st.integers(0, 120)

RECORDS = st.lists(
    st.fixed_dictionaries(
        {
            "termination_reason": st.sampled_from(REASONS),
            "reward": REWARDS,
            "task_id": st.sampled_from(["a", "b", 7, "7", 7.0, None]),
            "output_tokens": TOKENS,
            "reward_components": st.fixed_dictionaries({"x": REWARDS}),
        },
        optional={"trajectory_id": st.integers(0, 40), "status": st.sampled_from(["done", "done", "running"])},
    ),
    min_size=1,
    max_size=30,
)

POLICIES = st.builds(
    Policy,
    input=st.just({"max_invalid_rate": 1, "on_conflict": "latest"}),
    train_on_truncation=st.booleans(),
    train_on_timeout=st.booleans(),
    train_on_error=st.booleans(),
    train_on_zero_advantage=st.booleans(),
    reward=st.fixed_dictionaries({}, optional={"weights": st.just({"x": 3}), "range": st.just([-1, 2])}),
    penalty=st.fixed_dictionaries(
        {}, optional={"overlong": st.just({"max_tokens": 100, "buffer": 50}), "length": st.just({"weight": 0.3})}
    ),
    advantage=st.fixed_dictionaries(
        {
            "estimator": st.sampled_from(["grpo", "dr_grpo", "rloo"]),
            "epsilon": st.sampled_from([0, 1e-6]),
            "keep_in_baseline": st.sampled_from([[], ["truncation", "timeout"]]),
        }
    ),
    batch=st.fixed_dictionaries(
        {"size": st.integers(1, 3), "drop_last": st.booleans()},
        optional={"max_tokens": st.integers(1, 400), "shuffle_seed": st.integers(0, 9)},
    ),
)
