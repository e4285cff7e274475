"""The counts and cautions of a manifest add up over parts, as a gate's spool and a series need."""

from pipeline import Policy, admit
from pipeline.stages.counting import count_totals
from tests.support import record


def test_the_totals_of_parts_add_up_to_those_of_the_whole():
    policy = Policy(train_on_timeout=True, batch={"size": 1}, rules={"sane": "reward < 5"})
    groups = [
        [record(1), record(1)],
        [record(-1), record(1, "TIMEOUT"), record(9)],
        [record(0), record(0), record(0, "ERROR"), record(9)],
        [record(0.5), record(1, "TIMEOUT")],
    ]
    decided = admit([each | {"task_id": task} for task, group in enumerate(groups) for each in group], policy)
    whole = count_totals(decided, policy)
    assert (whole.records, whole.counted, whole.failures, whole.groups, whole.batches) == (11, 11, 1, 4, 4)
    assert (whole.filtered_by, whole.mean_training_reward) == ({"sane": 2}, 1.5 / 8)
    assert {each.code: each.count for each in whole.cautions} == {
        "no_contrast": 2,
        "zero_outranks": 1,
        "included_passed": 2,
    }
    assert count_totals(decided[:5], policy) + count_totals(decided[5:], policy) == whole
