"""Token sequences as padded arrays, and their loss weights."""

import json
import pickle
import random

import numpy as np
import polars as pl
import pytest

from pipeline import Batch, Gate, Policy, Refused, open_run
from pipeline.sources.json.number_lists import JsonNumbers
from tests.support import record
from tests.trainers.support import chat, listed, ragged_records, tokens

NAN = float("nan")


def test_each_form_of_tokens_gives_one_row_a_sequence(batch_of):
    paired = {"prompt_ids": [7, 8], "completion_ids": [9, 10], "completion_mask": [0, 1], "logprobs": [-1.0, -2.0]}
    batch = batch_of([record(1, sequences=[tokens(1, 2), paired]), record(0.5, **tokens(2, 1, 4)), record(0, **paired)])
    assert listed(batch.to_numpy(pad_token_id=99)) == {
        "input_ids": [[1, 2, 3, 99], [7, 8, 9, 10], [4, 5, 6, 99], [7, 8, 9, 10]],
        "attention_mask": [[1, 1, 1, 0], [1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 1, 1]],
        "loss_mask": [[0, 1, 1, 0], [0, 0, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]],
        "logprobs": [[0, -0.5, -0.5, 0], [0, 0, -1, -2], [0, 0, -0.5, 0], [0, 0, -1, -2]],
        "advantages": [0.5, 0.5, 0, -0.5],
        "rewards": [1, 1, 0.5, 0],
        "loss_weights": (np.float32(0.2) * batch.to_numpy()["loss_mask"]).tolist(),
        "record_index": [0, 0, 1, 2],
    }


@pytest.mark.parametrize("loss_mask", [[1, 0, 1], [0, 0, 1, 0, 1], [0, 1, 1, 0, 1]])
def test_a_loss_mask_beside_a_prompt_and_completion_is_kept(batch_of, loss_mask):
    paired = {"prompt_ids": [1, 2], "completion_ids": [3, 4, 5], "logprobs": [-1.0, 0.0, -2.0]}
    assert batch_of([record(**paired, loss_mask=loss_mask)]).to_numpy()["loss_mask"].tolist() == [[0, 0, 1, 0, 1]]


def test_token_lists_beside_json_text_survive_the_change_to_parquet(run_of):
    records = [record(0, **tokens(1, 1)), record(1, **tokens(1, 1) | {"token_ids": "[7, 8]"})]
    [batch] = open_run(run_of(records, "output.format=parquet")).batches()
    assert batch.to_numpy()["input_ids"].tolist() == [[1, 2], [7, 8]]


@pytest.mark.parametrize(("read", "written", "mask"), [(2, 1, [0, 0, 1]), (None, 3, [1, 1, 1]), (50, 3, [1, 1, 1])])
def test_without_a_mask_the_counts_say_what_trains(batch_of, read, written, mask):
    arrays = batch_of([record(token_ids=[1, 2, 3], input_tokens=read, output_tokens=written)]).to_numpy()
    assert arrays["loss_mask"].tolist() == [mask]
    assert "logprobs" not in arrays


@pytest.mark.parametrize("unknown", [None, NAN, float("-inf"), -1e300])
def test_a_token_with_no_finite_log_probability_is_masked(batch_of, unknown):
    batch = batch_of([record(1, **tokens(1, 2) | {"logprobs": [unknown, unknown, -1]}), record(0, **tokens(1, 2))])
    arrays = batch.to_numpy()
    assert arrays["loss_mask"].tolist() == [[0, 0, 1], [0, 1, 1]]
    assert arrays["logprobs"].tolist() == [[0, 0, -1], [0, -0.5, -0.5]]
    assert batch.share(1, 2).to_numpy()["loss_weights"].max() == pytest.approx(1 / 3)


def test_a_row_without_log_probabilities_among_others_is_masked(batch_of):
    batch = batch_of([record(1, **tokens(1, 1)), record(0, **tokens(1, 1) | {"logprobs": None})])
    shares = [batch.share(rank, 2).to_numpy() for rank in range(2)]
    assert [share["loss_weights"].tolist() for share in shares] == [[[0, 1]], [[0, 0]]]
    assert all("logprobs" in share for share in shares)


@pytest.mark.parametrize(
    "fault", [{}, tokens(2, 0), tokens(1, 1) | {"loss_mask": [1]}, tokens(1, 1) | {"token_ids": ["a", "b"]}]
)
def test_an_included_record_with_faulty_tokens_votes_and_gives_no_row(batch_of, fault):
    arrays = batch_of([record(None, "TIMEOUT", **fault), record(1, **tokens(1, 1))]).to_numpy()
    assert (arrays["advantages"].tolist(), arrays["record_index"].tolist()) == ([0.5], [1])
    assert arrays["loss_weights"].tolist() == [[0, 1]]


def test_a_batch_of_only_included_records_without_tokens_is_a_step_that_trains_nothing(batch_of):
    arrays = batch_of([record(None, "TIMEOUT")] * 2).to_numpy()
    assert arrays["record_index"].tolist() == [-1]
    assert arrays["loss_weights"].tolist() == arrays["logprobs"].tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("records", "remedy"),
    [
        ([record(1, **tokens(1, 1)), record(0, token_ids=[1, 2], output_tokens=1)], "input.columns.loss_mask"),
        ([record(1), record(0)], "input.columns.token_ids"),
        ([record(1, **tokens(1, 1)), record(1, task="other", messages=chat("u a"))], "tokenizer="),
    ],
)
def test_a_refusal_reaches_every_rank(batch_of, records, remedy):
    batch = batch_of(records)
    for rank in range(3):
        share = batch.share(rank, 3)
        with pytest.raises(Refused, match=remedy):
            share.to_numpy()


def test_tokens_under_other_names(batch_of):
    batch = batch_of([record(ids=[1, 2], info={"mask": [False, True]})], token_ids="ids", loss_mask="info.mask")
    assert batch.to_numpy()["loss_mask"].tolist() == [[0, 1]]


def test_tokens_as_arrays_and_as_json_text():
    lists = tokens(1, 2)
    as_arrays = {name: np.array(values) for name, values in lists.items()}
    as_text = {name: json.dumps(values) for name, values in lists.items()}
    gate = Gate(Policy(groups={"size": 1}, batch={"size": 1}))
    first, *others = (gate.submit([record(task=n, **each)])[0] for n, each in enumerate([lists, as_arrays, as_text]))
    assert all(listed(batch.to_numpy()) == listed(first.to_numpy()) for batch in others)


@pytest.mark.parametrize(
    ("mean_over", "weights"),
    [
        ("tokens", [1 / 8, 1 / 8, 1 / 8, 1 / 8]),
        ("rollouts", [1 / 9, 1 / 9, 1 / 3, 1 / 12]),
    ],
)
def test_the_weight_of_a_token_in_each_row(run_of, mean_over, weights):
    records = [record(sequences=[tokens(1, 1), tokens(1, 2)]), record(**tokens(1, 1)), record(task=2, **tokens(1, 4))]
    [batch] = open_run(run_of(records)).batches()
    assert batch.to_numpy(mean_over=mean_over)["loss_weights"].max(axis=1) == pytest.approx(weights)


def test_groups_weigh_the_same_whatever_their_length(run_of):
    [batch] = open_run(
        run_of([record(**tokens(1, 1)), record(**tokens(1, 3)), record(task=2, **tokens(1, 1))])
    ).batches()
    assert batch.to_numpy(mean_over="groups")["loss_weights"].sum(axis=1) == pytest.approx([1 / 8, 3 / 8, 1 / 2])
    with pytest.raises(Refused, match="tokens, rollouts, groups"):
        batch.to_numpy(mean_over="sequences")


def weights_by_record(share, mean_over):
    arrays = share.to_numpy(mean_over=mean_over)
    names = [each["trajectory_id"] for each in share.to_dicts()]
    totals = dict.fromkeys(names, 0.0)
    for index, weight in zip(arrays["record_index"], arrays["loss_weights"].sum(axis=1), strict=True):
        if index >= 0:
            totals[names[index]] += float(weight)
    return totals


@pytest.mark.parametrize("seed", range(3))
def test_no_division_into_ranks_and_micro_batches_changes_a_weight(batch_of, seed):
    batch = batch_of(ragged_records(random.Random(seed)))
    for mean_over in ("tokens", "rollouts", "groups"):
        whole = weights_by_record(batch, mean_over)
        assert sum(whole.values()) == pytest.approx(1)
        for ranks, micro_batches in [(2, 1), (3, 2), (7, 4)]:
            # Each rank has a copy of its own, as it would in a process of its own.
            shares = [pickle.loads(pickle.dumps(batch.share(rank, ranks))) for rank in range(ranks)]
            parts = [share.share(number, micro_batches) for share in shares for number in range(micro_batches)]
            assert sum(map(len, parts)) == len(batch)
            found = {name: weight for part in parts for name, weight in weights_by_record(part, mean_over).items()}
            assert found == pytest.approx(whole)


def test_a_rank_decodes_only_its_own_token_ids(run_of, monkeypatch):
    decoded = []
    decode = JsonNumbers.tolist
    monkeypatch.setattr(JsonNumbers, "tolist", lambda numbers: decoded.append(decode(numbers)) or decoded[-1])
    records = [record(task=n, **tokens(1, 1, 10 * n + 10)) for n in range(4)]
    [share] = open_run(run_of(records)).batches(rank=2, world_size=4)
    assert share.to_numpy()["input_ids"].tolist() == [[30, 31]]
    assert [numbers for numbers in decoded if numbers != [0, 1]] == [[30, 31], [0.0, -0.5]]


@pytest.mark.parametrize("text", ["[ ]", "[[1]]", '["1"]', "[null]", "[true]", "[1e999]", "[1E999]", f"[{2**64}]", "1"])
def test_only_plain_numbers_are_taken_on_trust(text):
    assert JsonNumbers.of(text.encode()) is None


def test_lists_of_any_type_in_a_table():
    added = {"training_reward": 1.0, "shaped_reward": 1.0, "advantage": None, "group_index": 0, "batch_id": 0}
    table = pl.DataFrame([tokens(1, 1) | added, tokens(1, 1, 5) | added])
    expected = listed(Batch(0, table).to_numpy())
    assert expected["input_ids"] == [[1, 2], [5, 6]]
    for dtype in (pl.List(pl.UInt16), pl.List(pl.Float64), pl.Array(pl.Int32, 2)):
        assert listed(Batch(0, table.cast({"token_ids": dtype, "loss_mask": dtype})).to_numpy()) == expected


def test_sequences_in_a_table_whose_struct_has_both_forms(cli):
    paired = {"prompt_ids": [7], "completion_ids": [8], "logprobs": [-1.0]}
    pl.DataFrame([record(1, sequences=[tokens(1, 1), paired]), record(0, sequences=[paired])]).write_parquet("in.pq")
    cli("run", "input.path=in.pq", "output.dir=out")
    arrays = next(open_run("out").batches()).to_numpy()
    assert arrays["input_ids"].tolist() == [[1, 2], [7, 8], [7, 8]]
    assert arrays["logprobs"].tolist() == [[0, -0.5], [0, -1], [0, -1]]
