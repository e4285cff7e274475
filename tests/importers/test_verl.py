from tests.importers.support import FIXTURES


def test_without_ids_rollouts_group_by_input(run):
    result = run(FIXTURES / "verl/1.jsonl")
    assert result.column("group_key") == [1, 0, 1]
    assert "cut-offs can't be seen" in result.manifest["notes"][0]
    record = result.record(output="five")
    assert [(each["role"], each["content"]) for each in record["messages"]] == [
        ("system", "Be brief."),
        ("user", "What is 2 + 3?"),
        ("assistant", "five"),
    ]
    assert (record["reward"], record["reward_components"]) == (0.5, {"acc": 1.0})


def test_a_reward_function_s_status_is_not_the_capture_s(run):
    assert run(FIXTURES / "verl/1.jsonl").record(reward=1.0)["source_status"] == "running"


def test_a_session_s_segments_are_one_trajectory(run):
    result = run(FIXTURES / "verl/2.jsonl")
    assert result.by("trajectory_id", "group_id", "reward") == {
        "a_b_0": ("a_b", 1),
        "a_b_1": ("a_b", 0),
        "c_0": ("c", 1),
    }
    assert [each["content"] for each in result.admitted[0]["messages"]][2:] == ["Hm.", "Go on.", "5"]
