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

FORMULAS = ["reward * 1e300 * 1e8", "reward_components.x / reward", "ln(reward)", "case when reward > 0 then 1 end"]
TERMS = ["output_tokens / 100", "1 / output_tokens", "abs(reward) * 1e300", "abs(reward_components.x)", "null"]
ESTIMATORS = ["grpo", "dr_grpo", "rloo", "maxrl", "reinforce"]


@st.composite
def policies(draw):
    grade = st.sampled_from([{}, {"weights": {"x": 3}}]) | st.fixed_dictionaries({"formula": st.sampled_from(FORMULAS)})
    reward = draw(grade) | draw(st.sampled_from([{}, {"range": [-1, 2]}]))
    penalties = {
        "overlong": st.just({"max_tokens": 100, "buffer": 50}),
        "length": st.just({"weight": 0.3}),
        "terms": st.dictionaries(st.sampled_from("ab"), st.sampled_from(TERMS)),
    }
    advantage = {
        "estimator": st.sampled_from(ESTIMATORS + ["gdpo"] * 3 * ("weights" in reward)),
        "epsilon": st.sampled_from([0, 1e-6]),
        "keep_in_baseline": st.sampled_from([[], ["truncation", "timeout"]]),
        "whiten": st.sampled_from([None, None, "rollouts", "tokens"]),
    }
    batch = st.fixed_dictionaries(
        {"size": st.integers(1, 3), "drop_last": st.booleans()},
        optional={"max_tokens": st.integers(1, 400), "shuffle_seed": st.integers(0, 9)},
    )
    return Policy(
        input={"max_invalid_rate": 1, "on_conflict": "latest"},
        train_on_truncation=draw(st.booleans()),
        train_on_timeout=draw(st.booleans()),
        train_on_error=draw(st.booleans()),
        train_on_zero_advantage=draw(st.booleans()),
        rules=draw(st.sampled_from([{}, {"short": "coalesce(output_tokens, 0) < 100"}])),
        reward=reward,
        penalty=draw(st.fixed_dictionaries({}, optional=penalties)),
        advantage=draw(st.fixed_dictionaries(advantage)),
        batch=draw(batch),
    )


POLICIES = policies()
