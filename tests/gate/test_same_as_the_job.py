"""However records are cut into calls, a gate decides as the batch job does."""

import random
import tempfile

import pandas as pd
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import FailureLimitExceeded, Gate, Policy, admit, open_run
from pipeline.vocabulary import ADDED_COLUMNS
from tests.gate.support import stream
from tests.support import manifest, record

ESTIMATORS = ["grpo", "dr_grpo", "rloo", "maxrl", "reinforce", "gdpo", "tests.gate.support:above_batch_median"]


def some_of(**settings):
    return st.fixed_dictionaries({}, optional={name: st.just(value) for name, value in settings.items()})


@st.composite
def policies(draw):
    estimator = draw(st.sampled_from(ESTIMATORS))
    rewards = [{"weights": {"x": 3, "y": 1}}, {}, {"range": [-1, 2]}, {"formula": "reward + reward_components.y / 2"}]
    terms = {"depth": "case when is_deep then level * 0.01 end"}
    flags = ("train_on_truncation", "train_on_timeout", "train_on_error", "train_on_zero_advantage")
    return Policy(
        **{flag: draw(st.booleans()) for flag in flags},
        **draw(some_of(where="level != 3", rules={"short": "output_tokens < 110", "fresh": "repetition < 2"})),
        measures=["repetition", "tests.gate.support:is_deep"],
        input={"keep": ["level"], **draw(some_of(ending_when={"truncation": "level = 9"}))},
        reward=rewards[0] if estimator == "gdpo" else draw(st.sampled_from(rewards)),
        penalty=draw(some_of(overlong={"max_tokens": 100, "buffer": 50}, length={"weight": 0.3}, terms=terms)),
        staleness={"max_lag": 2},
        groups={"size": 4},
        advantage={
            "estimator": estimator,
            "whiten": draw(st.sampled_from([None, "rollouts", "tokens"])),
            **draw(some_of(keep_in_baseline=["truncation", "timeout"])),
        },
        batch={"size": draw(st.integers(1, 4)), **draw(some_of(drop_last=True, max_tokens=350))},
    )


def calls(records, rng):
    start = 0
    while start < len(records):
        length = rng.choice([1, 1, 3, 30])
        yield records[start : start + length]
        start += length


@settings(max_examples=30)
@given(policies(), st.sampled_from([list, pl.DataFrame, pd.DataFrame]), st.integers(0, 999))
def test_batches_and_decisions_equal_the_jobs(policy, kind, seed):
    rng = random.Random(seed)
    records = stream(rng, 12, 4)
    batches, frames = [], []
    with tempfile.TemporaryDirectory() as folder:
        gate = Gate(policy, spool=f"{folder}/run", on_decision=frames.append)
        for call in calls(records, rng):
            batches += gate.submit(kind(call))
            if rng.random() < 0.1:
                gate.save(f"{folder}/state")
                gate = Gate.restore(f"{folder}/state", code=policy.functions, on_decision=frames.append)
        batches += gate.flush()
        spooled = open_run(f"{folder}/run").decisions
    table = admit(records, policy)
    admitted = table.drop_nulls("batch_id").sort("group_index", maintain_order=True)
    expected = admitted.select("trajectory_id", *ADDED_COLUMNS)
    assert [row for batch in batches for row in batch.records.select(expected.columns).rows()] == expected.rows()
    assert [batch.batch_id for batch in batches] == expected["batch_id"].unique(maintain_order=True).to_list()
    assert spooled.drop("group_key").rows() == table.drop("group_key").rows()
    assert pl.concat(frames, how="vertical_relaxed").sort("row").rows() == spooled.rows()


def test_the_spools_manifest_is_the_jobs(run_of):
    records = stream(random.Random(2), 30, 4)
    gate = Gate(Policy(groups={"size": 4}, batch={"size": 4}, train_on_truncation=True), spool="live")
    for number, each in enumerate(records):
        gate.submit([each])
        if number % 25 == 0:
            gate.write_spool()
    gate.flush()
    live = manifest("live")
    job = manifest(run_of(records, "groups.size=4", "batch.size=4", "train_on_truncation=true"))
    assert abs(live["mean_training_reward"] - job["mean_training_reward"]) < 1e-9
    assert len(job["cautions"]) >= 2
    assert {each["code"]: each for each in live["cautions"]} == {each["code"]: each for each in job["cautions"]}
    for key in ("status", "records", "decisions", "counted", "failures", "groups", "batches"):
        assert live[key] == job[key]


def test_a_batch_comes_with_the_record_that_completes_it():
    records = stream(random.Random(0), 60, 4)
    policy = Policy(groups={"size": 4}, batch={"size": 5}, train_on_zero_advantage=False)
    table = admit(records, policy).with_columns(closes=pl.col("row").max().over("group_key"))
    completing = table.filter(pl.col("group_index") % 5 == 4)["closes"].unique().sort().to_list()
    for spell in (str, int, float, lambda number: number if random.random() < 0.5 else str(number)):
        gate = Gate(policy)
        respelt = [each | {"task_id": spell(int(each["task_id"][1:]))} for each in records]
        assert [row for row, each in enumerate(respelt, 1) for _ in gate.submit([each])] == completing


@settings(max_examples=30)
@given(
    st.lists(st.tuples(st.sampled_from("..xu"), st.sampled_from(["web", "math", None])), min_size=25, max_size=70),
    st.sampled_from(["one run", "a run a record"]),
    st.fixed_dictionaries({"window": st.integers(2, 40), "max_failures": st.none() | st.integers(5, 30)}),
)
def test_the_limit_trips_where_the_jobs_does(history, runs, limit):
    kinds = {".": record(), "x": record(None, "ERROR"), "u": record(None)}
    records = [
        kinds[kind] | {"task_id": row, "environment": environment, "run_id": "a" if runs == "one run" else row}
        for row, (kind, environment) in enumerate(history)
    ]
    policy = Policy(groups={"size": 1}, batch={"size": 500}, failure_limit=limit)
    gate = Gate(policy)
    taken = []
    try:
        for each in records:
            taken.append(each)
            gate.submit([each])
        gate.flush()
    except FailureLimitExceeded as stop:
        # Unless it tripped at the flush, it was on the very record.
        assert len(taken) == len(records) or f"records:{len(taken)}," in str(stop)
        assert "admitted" not in admit(taken, policy)["decision"]
    else:
        assert "withheld" not in admit(records, policy)["decision"]


@settings(max_examples=8)
@given(st.integers(0, 999), st.integers(100, 1500))
def test_a_batch_bounded_in_tokens_comes_as_soon_as_polling_would_find_it(seed, max_tokens):
    records = stream(random.Random(seed), 15, 4)
    records[seed % 60]["output_tokens"] = None
    policy = Policy(groups={"size": 4}, batch={"max_tokens": max_tokens})
    lazy, polled = Gate(policy), Gate(policy)
    for each in records:
        assert len(lazy.submit([each])) == len(polled.submit([each]) + polled.submit([]))
