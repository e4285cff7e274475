"""Batches as Torch tensors, verl's DataProto and tinker's Datum, and `admitted/` in datasets."""

import json

import datasets
import pytest
import tinker
import torch
from verl import DataProto
from verl.trainer.ppo import core_algos
from verl.utils.model import compute_position_id_with_mask

from pipeline import Gate, Policy, Refused, open_run
from tests.support import SAMPLE, admitted, read_jsonl, record

# A reply, a tool's answer and another reply; then a longer prompt with one reply.
PAIR = [
    record(1.0, token_ids=[1, 2, 3, 4, 5], loss_mask=[0, 1, 0, 1, 1], logprobs=[None, -0.5, None, -1.0, -2.0]),
    record(0.5, token_ids=[6, 7, 8], loss_mask=[0, 0, 1], logprobs=[0.0, 0.0, -0.25]),
]
either_format = pytest.mark.parametrize("format", ["jsonl", "parquet"])


@pytest.fixture(params=["jsonl", "parquet", "gate"])
def batch_of(request, run_of):
    """The one batch that some records make, with advantages of reward minus mean."""

    def make(records):
        if request.param == "gate":
            policy = Policy(groups={"size": len(records)}, batch={"size": 1}, advantage={"estimator": "dr_grpo"})
            [batch] = Gate(policy).submit(records)
        else:
            [batch] = open_run(run_of(records, "recipe=dr_grpo", f"output.format={request.param}")).batches()
        return batch

    return make


def listed(tensors):
    return {name: tensor.tolist() for name, tensor in tensors.items()}


def without(name, records):
    return [{key: value for key, value in each.items() if key != name} for each in records]


def test_to_torch_pads_on_the_right(batch_of):
    tensors = batch_of(PAIR).to_torch(pad_token_id=99)
    assert listed(tensors) == {
        "input_ids": [[1, 2, 3, 4, 5], [6, 7, 8, 99, 99]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]],
        "loss_mask": [[0, 1, 0, 1, 1], [0, 0, 1, 0, 0]],
        "logprobs": [[0, -0.5, 0, -1, -2], [0, 0, -0.25, 0, 0]],
        "advantages": [0.25, -0.25],
        "rewards": [1, 0.5],
    }
    assert [tensor.dtype for tensor in tensors.values()] == [torch.int64] * 2 + [torch.float32] * 4


def test_without_a_mask_every_token_trains_and_tinker_needs_logprobs(batch_of):
    batch = batch_of(without("loss_mask", without("logprobs", PAIR)))
    tensors = batch.to_torch()
    assert tensors["loss_mask"].tolist() == tensors["attention_mask"].tolist()
    assert "logprobs" not in tensors
    with pytest.raises(Refused, match="need logprobs"):
        batch.to_tinker()


def test_an_empty_share_is_one_row_that_trains_nothing(batch_of):
    share = batch_of(PAIR).share(2, 3)
    assert listed(share.to_torch(pad_token_id=99)) == {
        "input_ids": [[99, 99]],
        "attention_mask": [[0, 0]],
        "loss_mask": [[0, 0]],
        "logprobs": [[0, 0]],
        "advantages": [0],
        "rewards": [0],
    }
    assert share.to_verl().batch["response_mask"].tolist() == [[0]]
    assert share.to_tinker() == []


@either_format
def test_resuming_gives_each_rank_the_same_tensors(run_of, format):
    run = open_run(run_of(read_jsonl(SAMPLE), "batch.size=8", f"output.format={format}"))
    trained_tokens = 0
    for rank in range(3):
        whole = [batch.to_torch() for batch in run.batches(rank, 3)]
        resumed = [batch.to_torch() for batch in run.batches(rank, 3, start=4)]
        assert len(whole) == run.manifest["batches"] > 4
        assert list(map(listed, resumed)) == list(map(listed, whole[4:]))
        trained_tokens += sum(tensors["loss_mask"].sum() for tensors in whole)
    assert trained_tokens == sum(sum(each["loss_mask"]) for each in admitted("out"))


def test_to_verl_lines_responses_up(batch_of):
    proto = batch_of(PAIR).to_verl(pad_token_id=99)
    assert isinstance(proto, DataProto)
    assert listed(proto.batch) == {
        "input_ids": [[99, 1, 2, 3, 4, 5], [6, 7, 8, 99, 99, 99]],
        "attention_mask": [[0, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0]],
        "position_ids": compute_position_id_with_mask(proto.batch["attention_mask"]).tolist(),
        "prompts": [[99, 1], [6, 7]],
        "responses": [[2, 3, 4, 5], [8, 99, 99, 99]],
        "response_mask": [[1, 0, 1, 1], [1, 0, 0, 0]],
        "rollout_log_probs": [[-0.5, 0, -1, -2], [-0.25, 0, 0, 0]],
        "token_level_rewards": [[0, 0, 0, 1], [0.5, 0, 0, 0]],
        "advantages": [[0.25, 0, 0.25, 0.25], [-0.25, 0, 0, 0]],
    }
    assert [part.non_tensor_batch["uid"].tolist() for part in proto.chunk(2)] == [["0"], ["0"]]


def test_verl_recomputes_the_same_advantages_from_a_data_proto(run_of):
    [batch] = open_run(run_of(read_jsonl(SAMPLE), "groups.min_size=2", "train_on_truncation=true")).batches()
    proto = batch.to_verl()
    recomputed, _ = core_algos.compute_grpo_outcome_advantage(
        proto.batch["token_level_rewards"], proto.batch["response_mask"], proto.non_tensor_batch["uid"]
    )
    assert recomputed.any()
    torch.testing.assert_close(proto.batch["advantages"], recomputed, atol=1e-5, rtol=0)


def test_to_tinker_shifts_by_one(batch_of):
    data = batch_of(PAIR).to_tinker()
    assert all(isinstance(datum, tinker.Datum) for datum in data)
    assert [datum.model_input.to_ints() for datum in data] == [[1, 2, 3, 4], [6, 7]]
    assert [listed(datum.loss_fn_inputs) for datum in data] == [
        {"target_tokens": [2, 3, 4, 5], "logprobs": [-0.5, 0, -1, -2], "advantages": [0.25, 0, 0.25, 0.25]},
        {"target_tokens": [7, 8], "logprobs": [0, -0.25], "advantages": [0, -0.25]},
    ]
    assert [tensor.dtype for tensor in data[0].loss_fn_inputs.values()] == ["int64", "float32", "float32"]


@either_format
@pytest.mark.usefixtures("datasets_cache")
def test_datasets_opens_admitted(run_of, format):
    run = run_of(read_jsonl(SAMPLE), f"output.format={format}")
    dataset, expected = datasets.load_dataset(f"{run}/admitted", split="train"), admitted(run)
    for name in ("trajectory_id", "token_ids", "batch_id"):
        assert list(dataset[name]) == [each[name] for each in expected]
    assert list(dataset["advantage"]) == pytest.approx([each["advantage"] for each in expected])
    # Only some messages have tool calls, so Parquet holds the field as JSON text.
    messages = map(json.loads, dataset["messages"]) if format == "parquet" else dataset["messages"]
    recorded = {each["trajectory_id"]: each["messages"] for each in read_jsonl(SAMPLE)}
    assert list(messages) == [recorded[name] for name in dataset["trajectory_id"]]
