"""Builders that the gate's tests share."""

from pipeline import Gate, Policy
from tests.support import record


def gate_of(size=2, batch=1, options=None, **policy):
    return Gate(Policy(groups={"size": size}, batch={"size": batch}, **policy), **options or {})


def tasks(batches):
    return [batch.records["task_id"].to_list() for batch in batches]


def decided(gate):
    """The gate's count of each decision that it has made."""
    metrics = gate.metrics()
    names = list(metrics)
    return {name: metrics[name] for name in names[1 : names.index("late")] if metrics[name]}


def stream(rng, groups, size):
    """Whole groups whose records arrive mixed with their neighbours'."""
    records = []
    for number in sorted(range(groups * size), key=lambda number: number + rng.uniform(0, 4 * size)):
        reason = rng.choices(["ENV_DONE", "MAX_STEPS", "TIMEOUT", "ERROR", "STALE"], [12, 2, 1, 1, 1])[0]
        grade = rng.choice([0.0, 1.0, rng.random()])
        fields = {
            "output_tokens": rng.randint(0, 120),
            "reward_components": {"x": grade, "y": float(rng.randint(0, 1))},
            "policy_step": rng.randint(0, 3),
            "level": rng.randint(0, 9),
            "token_ids": [1, 2, 2, 2],
            "loss_mask": [0, 1, 1, 1][: rng.choice([4] * 9 + [3])],
        }
        records.append(record(grade, reason, f"t{number // size}", trajectory_id=str(number), step=3, **fields))
    return records


def is_deep(record):
    """A user's measure."""
    return record["level"] > 4


def above_batch_median(batch):
    """A user's estimator."""
    return batch["shaped_reward"] - batch["shaped_reward"].median()
