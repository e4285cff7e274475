"""Gate states that Admit 0.1 wrote must go on, whole, in every later release. Never regenerate these files."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from pipeline import FailureLimitExceeded, Gate, open_run
from tests.support import record

GATES = Path(__file__).parent / "gates"
SAMPLED = {"token_ids": [1, 2, 3], "loss_mask": [0, 1, 1], "model": "m", "step": 1, "run_id": "r", "policy_step": 3}


def attempt(name, reward=1, reason="ENV_DONE", **fields):
    return record(reward, reason, name[0], trajectory_id=name, **fields)


def test_a_spool_goes_on_with_its_waiting_decisions_and_its_open_and_queued_groups(cli):
    """Groups a and b had trained, though only a was written; c was open, and d was queued."""
    gate = Gate.restore(GATES / "spooled.json", spool=shutil.copytree(GATES / "spool", "run"))
    (batch,) = gate.submit([attempt(name, 0, **SAMPLED) for name in ("a1", "b3", "c2")])
    assert (batch.batch_id, batch.records["trajectory_id"].to_list()) == (1, ["d1", "d2", "c1", "c2"])
    gate.flush()
    run = open_run("run")
    assert run.decisions["decision"].to_list() == [*["admitted"] * 7, "duplicate", "remainder", "admitted"]
    assert run.decisions["included"].to_list() == [False, True, *[False] * 8]
    assert run.sql("select trajectory_id from decisions where included").rows() == [("a2",)]
    assert [run.manifest[key] for key in ("records", "groups", "batches")] == [10, 4, 2]
    assert run.manifest["mean_training_reward"] == pytest.approx(3.5 / 8)
    assert cli("report", "run").code == 0


def test_a_spool_can_be_left_behind():
    assert Gate.restore(GATES / "spooled.json", spool=False).metrics()["held"] == 3


def test_a_held_table_keeps_its_types():
    last = pl.DataFrame([attempt("b2", 0.0)]).with_columns(level=pl.lit(3, pl.Int8))
    (batch,) = Gate.restore(GATES / "tables.json").submit(last)
    assert batch.records["trajectory_id"].to_list() == ["b1", "b2"]
    assert batch.records.schema["level"] == pl.Int8


def test_a_trip_stays_and_earlier_failures_still_count():
    """The run dead had tripped. The run weak had two failures, one of them before its last window."""
    gate = Gate.restore(GATES / "tripped.json")
    assert [gate.metrics()[key] for key in ("counted", "failures", "tripped_runs")] == [9, 5, 1]
    assert len(gate.submit([attempt("x1", run_id="dead"), attempt("y1", run_id="weak")])) == 1
    with pytest.raises(FailureLimitExceeded, match="Run dead"):
        gate.submit([attempt("z1", None, "ERROR", run_id="weak")])
