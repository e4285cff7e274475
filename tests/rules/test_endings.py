import pytest

from pipeline import Policy, Refused, admit
from tests.support import record

REASONS = {
    "done": "ENV_DONE completed",
    "truncation": "TRUNCATION LIMIT_REACHED MAX_STEPS MISSING_SUBMIT max_steps_exceeded transfer_limit_exceeded "
    "delegation_limit_exceeded max_agent_hops_exceeded agent_cycle_detected",
    "timeout": "TIMEOUT",
    "error": "ERROR SANDBOX_CRASH SANDBOX_TIMEOUT SANDBOX_ANYTHING delegation_failed route_forbidden target_not_found "
    "content_filter_blocked remote_dispatch_failed ambiguous_handoff orchestration_failed",
    "discarded": "STALE CANCELLED GOLDEN_PATCH execution_canceled",
}
FLAGS = ("train_on_truncation", "train_on_timeout", "train_on_error", "density_aware_training")
# A number is the training reward of an admitted record whose recorded reward is 0.7 or missing; a word is a decision.
# flags  done   done       truncation  timeout  error  discarded
#        graded no grade
TABLE = """
0000     0.7    ungraded   truncation  timeout  error  discarded
0001     0.7    ungraded   0           timeout  error  discarded
0010     0.7    0          truncation  timeout  0      discarded
0011     0.7    0          0           timeout  0      discarded
0100     0.7    ungraded   truncation  0        error  discarded
0101     0.7    ungraded   0           0        error  discarded
0110     0.7    0          truncation  0        0      discarded
0111     0.7    0          0           0        0      discarded
1000     0.7    ungraded   0           timeout  error  discarded
1001     0.7    ungraded   0           timeout  error  discarded
1010     0.7    0          0           timeout  0      discarded
1011     0.7    0          0           timeout  0      discarded
1100     0.7    ungraded   0           0        error  discarded
1101     0.7    ungraded   0           0        error  discarded
1110     0.7    0          0           0        0      discarded
1111     0.7    0          0           0        0      discarded
"""


@pytest.mark.parametrize("line", TABLE.strip().splitlines(), ids=lambda line: line[:4])
def test_every_reason_under_every_flag_setting(line):
    flags, graded, ungraded, *others = line.split()
    outcomes = {"done": (graded, ungraded)} | {e: (o, o) for e, o in zip(list(REASONS)[1:], others, strict=True)}
    records, expected = [], []
    for ending, reasons in REASONS.items():
        for reason in reasons.split():
            for reward, outcome in zip((0.7, None), outcomes[ending], strict=True):
                records.append(record(reward, reason))
                decided = ("admitted", float(outcome)) if outcome[0] == "0" else (outcome, None)
                expected.append((ending, reward, *decided, outcome in ("error", "ungraded")))
    policy = Policy(**{n: flag == "1" for n, flag in zip(FLAGS, flags, strict=True)}, failure_limit={"window": None})
    columns = ("ending", "reward", "decision", "training_reward", "counts_as_failure")
    assert admit(records, policy).select(columns).rows() == expected


def test_spelling_of_a_reason_does_not_matter_and_is_kept():
    spellings = [" env done ", "Env-Done", "Sandbox oom"]
    table = admit([record(1, reason) for reason in spellings])
    assert table["ending"].to_list() == ["done", "done", "error"]
    assert table["termination_reason"].to_list() == spellings


def test_own_codes_add_to_the_vocabulary_and_change_it():
    policy = Policy(input={"endings": {"out-of-memory": "error", "timeout": "truncation"}})
    assert admit([record(1, "OUT_OF_MEMORY"), record(1, "TIMEOUT")], policy)["ending"].to_list() == [
        "error",
        "truncation",
    ]


def test_default_reason_fills_only_what_is_missing():
    records = [record(1, None), record(1, ""), record(1, " "), {"reward": 1}, record(1, "TIMEOUT")]
    assert admit(records, Policy(input={"default_reason": "ENV_DONE"}))["ending"].to_list() == ["done"] * 4 + [
        "timeout"
    ]
    assert admit(["junk", record()], Policy(input={"default_reason": "ENV_DONE"}))["ending"].to_list() == [None, "done"]
    with pytest.raises(Refused, match=r"input\.default_reason=ENV_DONE"):
        admit([{"reward": 1}])


def test_a_capture_that_is_not_ready_is_pending_whatever_its_reason():
    statuses = ["finalizing", "Pending", "queued", "running", "in progress", "completed"]
    table = admit([record(None, None, status=status) for status in statuses])
    assert table["decision"].to_list() == ["pending"] * 5 + ["unknown_reason"]


def test_evaluation_ignores_training_settings():
    records = [record(0.5), record(None), record(1, "TIMEOUT"), record(None, "TIMEOUT"), record(1, "MAX_STEPS")]
    records += [record(-2, "MAX_STEPS"), record(None, "MAX_STEPS"), record(1, "ERROR"), record(1, "STALE")]
    for policy in (Policy(), Policy(train_on_error=True, where="reward > 9", reward={"range": [-5, 5]})):
        table = admit(records, policy)
        assert table["eval_reward"].to_list() == [0.5, None, 1, None, 0, -2, 0, None, None]
        assert table["eval_outcome"].to_list() == ["scored", "failed"] * 2 + ["scored"] * 3 + ["failed", None]
