import json
import tempfile
from itertools import pairwise

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Policy, admit
from pipeline.config.settings import Settings
from pipeline.runs.job import run_job
from pipeline.stages.rules import DECISIONS
from pipeline.vocabulary import ADDED_COLUMNS
from tests.rules.strategies import POLICIES, RECORDS
from tests.support import admitted, decisions, write_jsonl


@settings(max_examples=150)
@given(RECORDS, POLICIES)
def test_invariants(records, policy):
    table = admit(records, policy)
    assert table["row"].to_list() == list(range(1, len(records) + 1))
    assert set(table["decision"]) <= set(DECISIONS)
    for name in ("training_reward", "shaped_reward", "advantage"):
        assert table[name].is_finite().all()
    assert (table["shaped_reward"] <= table["training_reward"]).all()
    included = table.filter((pl.col("ending") != "done") | pl.col("reward").is_null())
    assert set(included["training_reward"]) <= {0, None}
    assert set(table.filter("included")["training_reward"]) <= {0}
    assert table["reward"].equals(admit(records, Policy(input=policy.input))["reward"])
    in_a_batch = table["decision"] == "admitted"
    assert table["batch_id"].is_not_null().equals(in_a_batch)
    eligible = table.drop_nulls("training_reward")
    assert eligible.select("group_key", "decision", "batch_id").n_unique() == eligible["group_key"].n_unique()


def run(folder, parts, policy):
    for number, part in enumerate(parts):
        write_jsonl(f"{folder}/in/part-{number * 5}.jsonl", part)
    config = policy.model_dump()
    config["input"]["path"] = f"{folder}/in"
    return run_job(Settings(**config, output={"dir": f"{folder}/out"})).run.path


@given(
    RECORDS,
    POLICIES,
    st.lists(st.integers(0, 30), max_size=4),
    st.recursive(st.floats() | st.text(), st.lists, max_leaves=4),
)
def test_files_change_no_decision_and_no_payload(records, policy, cuts, payload):
    records = [each | {"payload": payload, "number": number} for number, each in enumerate(records)]
    with tempfile.TemporaryDirectory() as folder:
        out = run(folder, [records[a:b] for a, b in pairwise([0, *sorted(cuts), 30])], policy)
        table = decisions(out)
        in_memory = admit(records, policy).drop("source", "row", "trajectory_id", "detail")
        assert table.select(in_memory.columns).equals(in_memory)
        order = table.with_row_index().drop_nulls("batch_id").sort("group_index", maintain_order=True)
        if order.height:
            added = order.select(ADDED_COLUMNS).to_dicts()
            expected = [records[index] | more for index, more in zip(order["index"], added, strict=True)]
            assert json.dumps(admitted(out)) == json.dumps(expected)
