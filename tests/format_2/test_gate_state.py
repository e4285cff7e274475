"""A gate state in format 2 must go on, whole, in every later release. Never regenerate these files.

When it was saved, group a had trained, c was handed over but untrained, and b waited for the retry of a crash.
"""

import shutil
from pathlib import Path

import pytest

from pipeline import FailureLimitExceeded, Gate, open_run
from tests.support import record

SAVED = Path(__file__).parent / "gate"


def attempt(name, reward=0, reason="ENV_DONE", **fields):
    return record(reward, reason, name[0], trajectory_id=name, step=1, environment="web", **fields)


def test_it_goes_on_with_its_batches_retries_values_and_spool(cli):
    gate = Gate.restore(SAVED / "state.json", spool=shutil.copytree(SAVED / "spool", "run"))
    assert gate.wanted() == [{"environment": "web", "step": 1, "task_id": "b", "missing": 1}]
    untrained, retried = gate.submit([attempt("a1"), attempt("a3"), attempt("b3")])
    assert untrained.records["trajectory_id"].to_list() == ["c1", "c2"]
    assert (untrained.batch_id, retried.batch_id) == (1, 2)
    assert repr(retried.to_dicts()[0]["pixels"]) == "array([0, 1, 2], dtype=uint8)"
    gate.flush()
    assert open_run("run").manifest["decisions"] == {"duplicate": 1, "error": 1, "remainder": 1, "admitted": 6}


def test_its_failures_still_count():
    gate = Gate.restore(SAVED / "state.json", spool=False)
    with pytest.raises(FailureLimitExceeded, match=r"2 x ERROR: sandbox \* is gone"):
        gate.submit([attempt("d1", None, "ERROR", error="sandbox 8 is gone")])
