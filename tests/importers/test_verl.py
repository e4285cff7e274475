from tests.importers.support import FIXTURES
from tests.support import read_jsonl, write_jsonl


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


def test_padding_rows_are_not_records(run):
    rows = read_jsonl(FIXTURES / "verl/2.jsonl")
    padding = [rows[0] | {"input": "", "output": "", "score": 0, "uid": f"pad{'0f' * 16}_{n}_0"} for n in range(2)]
    assert run(write_jsonl("2.jsonl", padding + rows)).column("trajectory_id") == ["a_b_0", "a_b_1", "c_0"]


def test_a_tool_s_result_inside_the_output_is_not_the_model_s(run):
    turns = ["<tool_call>add</tool_call>", "<tool_response>\n5\n</tool_response>", "It is 5."]
    output = "{}\nuser\n{}\nassistant\n{}".format(*turns)
    row = read_jsonl(FIXTURES / "verl/1.jsonl")[0] | {"output": output}
    messages = run(write_jsonl("1.jsonl", [row])).admitted[0]["messages"][2:]
    assert [each["content"] for each in messages] == turns
    assert [each["role"] for each in messages] == ["assistant", "user", "assistant"]
