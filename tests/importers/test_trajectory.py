import pytest
from trajectory.types import Trajectory, TrajectoryMetadata

from tests.importers.support import call, platform_object, platform_steps, write_json
from tests.support import write_jsonl


@pytest.mark.parametrize("cumulative", [False, True])
def test_steps_become_messages_and_nothing_else_changes(run, cumulative):
    steps = platform_steps()
    if cumulative:
        steps[1]["messages"][:0] = steps[0]["messages"]
    saved = Trajectory(**platform_object("a", steps=steps, training_run_id="run")).to_dict(exclude_unset=False)
    result = run(write_json("a.json", saved))
    record = result.admitted[0]
    assert saved.items() <= record.items()
    assert record["messages"] == [
        {"role": "user", "content": "Add two and two."},
        {"role": "assistant", "content": None, "tool_calls": [call("add", {"x": 2})]},
        {"role": "tool", "content": "4", "tool_call_id": "call-1"},
        {"role": "assistant", "content": "4"},
    ]
    assert result.by("run_id", "model", "output_tokens") == {"run": ("small", 4)}


def test_the_reason_is_never_the_rollout_s(run):
    finished = {"rollout_id": "r", "status": "COMPLETED", "termination_reason": "ENV_DONE"}
    objects = [
        platform_object("silent", termination_reason=None, rollout=finished),
        platform_object("cut", termination_reason="MAX_STEPS", rollout=finished),
        platform_object("done", rollout={"rollout_id": "r", "status": "FAILED"}),
        platform_object("unready", status="finalizing"),
    ]
    saved = [TrajectoryMetadata(**each).to_dict(exclude_none=True) for each in objects]
    for path in write_jsonl("run.jsonl", saved), write_json("page.json", {"items": saved, "has_more": False}):
        assert run(path).column("decision") == ["unknown_reason", "truncation", "admitted", "pending"]
