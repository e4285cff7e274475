"""Under any mix of calls, each record gets one decision, and each admitted one is trained on once."""

import tempfile
import warnings
from collections import Counter
from contextlib import suppress

import numpy as np
import polars as pl
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from pipeline import AdmitError, Gate, Policy, open_run

# The first of each is the likeliest.
RECORDS = st.fixed_dictionaries(
    {
        "task_id": st.sampled_from(["a", "a", "b", 7, "7", None]),
        "termination_reason": st.sampled_from(["ENV_DONE"] * 5 + ["ERROR", "STALE", "TIMEOUT", "???"]),
        "reward": st.sampled_from([1, 0, 0.5, 1, 0, np.float32(1), None, "bad"]),
        "level": st.sampled_from([2, 2, 2, 2.5, 0, "N/A", None, [1]]),
    },
    optional={
        "trajectory_id": st.integers(0, 6),
        "status": st.sampled_from(["done", "running"]),
        "step": st.just(1),
        "odd": st.sampled_from([{np.int64(1): 2}, np.arange(2), b"\xff", (1,), "\ud83d", float("nan")]),
    },
)


class Trainer(RuleBasedStateMachine):
    @initialize(
        size=st.integers(1, 3),
        batch=st.integers(1, 3),
        retries=st.integers(0, 2),
        max_wait_records=st.sampled_from([100, 4]),
        max_failures=st.sampled_from([None, None, 3]),
    )
    def start(self, size, batch, max_failures, **options):
        self.folder = tempfile.TemporaryDirectory()
        self.state = f"{self.folder.name}/state"
        self.spool = f"{self.folder.name}/run"
        policy = Policy(
            groups={"size": size},
            batch={"size": batch},
            where="level > 1",
            input={"keep": ["level"]},
            failure_limit={"max_failures": max_failures},
        )
        self.submitted = 0
        self.told = []
        self.trained = []
        self.untrained = []
        self.checkpoint = None
        self.gate = Gate(policy, spool=self.spool, on_decision=self.note, max_rejected_groups=4, **options)

    def note(self, decisions):
        self.told += decisions.select("row", "decision").rows()

    def call(self, method, *arguments, **options):
        with suppress(AdmitError), warnings.catch_warnings(action="ignore"):
            self.untrained += method(*arguments, **options) or []

    @rule(records=st.lists(RECORDS, max_size=6), close=st.sampled_from([False, False, True]))
    def submit(self, records, close=False):
        numbered = [each | {"number": number} for number, each in enumerate(records, self.submitted + 1)]
        self.submitted += len(records)
        self.call(self.gate.submit, numbered, close=close)

    @rule()
    def retry(self):
        for group in self.gate.wanted():
            self.submit([group | {"termination_reason": "ENV_DONE", "reward": 1, "level": 2}] * group["missing"])

    @rule(method=st.sampled_from(["flush", "flush", "discard", "write_spool"]))
    def settle(self, method):
        self.call(getattr(self.gate, method))

    @rule()
    def train(self):
        self.trained += [each["number"] for batch in self.untrained for each in batch.to_dicts()]
        self.untrained = []

    @rule()
    def save(self):
        self.gate.save(self.state, untrained=self.untrained)
        self.checkpoint = (self.submitted, list(self.told), list(self.trained))

    @precondition(lambda self: self.checkpoint)
    @rule()
    def crash_and_restore(self):
        self.submitted, told, trained = self.checkpoint
        self.told, self.trained, self.untrained = list(told), list(trained), []
        self.gate = Gate.restore(self.state, on_decision=self.note)

    def teardown(self):
        if not hasattr(self, "gate"):
            return
        # One call for each kind of error that may be waiting.
        for _ in range(3):
            self.settle("flush")
        self.train()
        told = sorted(self.told)
        assert [row for row, _ in told] == list(range(1, self.submitted + 1))
        assert sorted(self.trained) == [row for row, decision in told if decision == "admitted"]
        assert open_run(self.spool).decisions.select("row", pl.col("decision")).rows() == told
        metrics = self.gate.metrics()
        assert (metrics["records"], metrics["held"]) == (self.submitted, 0)
        assert all(metrics[decision] == count for decision, count in Counter(each for _, each in told).items())
        self.folder.cleanup()


TestTrainer = Trainer.TestCase
TestTrainer.settings = settings(max_examples=25, stateful_step_count=20)
