"""Batches as Torch tensors, verl's DataProto and tinker's Datum, and `admitted/` in datasets."""

import json
import random

import datasets
import pytest
import tinker
import torch
from torch.utils.data import DataLoader
from verl import DataProto
from verl.trainer.ppo import core_algos
from verl.utils.model import compute_position_id_with_mask

from pipeline import Batch, Gate, Policy, Refused, open_run
from tests.support import SAMPLE, admitted, read_jsonl, record
from tests.trainers.support import listed, ragged_records, tokens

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


def test_to_torch_pads_on_the_right(batch_of):
    tensors = batch_of(PAIR).to_torch(pad_token_id=99)
    assert listed(tensors) == {
        "input_ids": [[1, 2, 3, 4, 5], [6, 7, 8, 99, 99]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]],
        "loss_mask": [[0, 1, 0, 1, 1], [0, 0, 1, 0, 0]],
        "logprobs": [[0, -0.5, 0, -1, -2], [0, 0, -0.25, 0, 0]],
        "advantages": [0.25, -0.25],
        "rewards": [1, 0.5],
        "loss_weights": [[0, 0.25, 0, 0.25, 0.25], [0, 0, 0.25, 0, 0]],
        "record_index": [0, 1],
    }
    assert [tensor.dtype for tensor in tensors.values()] == [torch.int64] * 2 + [torch.float32] * 5 + [torch.int64]


def test_tinker_needs_logprobs_on_every_rank(batch_of):
    batch = batch_of([each | {"logprobs": None} for each in PAIR])
    for rank in range(3):
        with pytest.raises(Refused, match="need logprobs"):
            batch.share(rank, 3).to_tinker()


def test_each_sequence_is_a_row_with_its_rollouts_advantage(batch_of):
    batch = batch_of([record(1, sequences=[tokens(1, 1), tokens(2, 1)]), record(0, **tokens(1, 1))])
    assert [datum.loss_fn_inputs["advantages"].tolist() for datum in batch.to_tinker()] == [[0.5], [0, 0.5], [-0.5]]
    proto = batch.to_verl(multiple_of=4)
    assert proto.batch["advantages"].tolist() == [[0.5], [0.5], [-0.5], [0]]
    assert proto.batch["response_mask"].tolist() == [[1], [1], [1], [0]]
    assert listed(proto.non_tensor_batch) == {"uid": ["0", "0", "0", "empty"], "record_index": [0, 0, 1, -1]}
    with pytest.raises(Refused, match="multiple_of=0"):
        batch.to_verl(multiple_of=0)


def token_losses(tensors):
    """Any loss will do, as long as a token has the same one in every share."""
    return tensors["input_ids"].sin() * tensors["advantages"][:, None]


@pytest.mark.parametrize(("mean_over", "mode"), [("tokens", "token-mean"), ("rollouts", "seq-mean-token-mean")])
def test_each_ranks_weights_agree_with_verls_agg_loss(run_of, mean_over, mode):
    records = [each for each in ragged_records(random.Random(0), groups=9) if "sequences" not in each]
    [batch] = open_run(run_of(records)).batches()
    whole = {"batch_num_tokens": batch.to_torch()["loss_mask"].sum(), "global_batch_size": len(batch)}
    for rank in range(3):
        tensors = batch.share(rank, 3).to_torch(mean_over=mean_over)
        verls = core_algos.agg_loss(token_losses(tensors), tensors["loss_mask"], mode, dp_size=3, **whole)
        assert abs(verls) > 1e-3
        torch.testing.assert_close(3 * (token_losses(tensors) * tensors["loss_weights"]).sum(), verls)


def test_a_mean_over_groups_is_the_mean_of_verls_token_means(run_of):
    [batch] = open_run(run_of(ragged_records(random.Random(0), groups=5))).batches()
    groups = [batch.share(number, 5).to_torch() for number in range(5)]
    verls = sum(core_algos.agg_loss(token_losses(each), each["loss_mask"], "token-mean") for each in groups) / 5
    tensors = batch.to_torch(mean_over="groups")
    torch.testing.assert_close((token_losses(tensors) * tensors["loss_weights"]).sum(), verls)


def test_data_loader_workers_are_refused_if_forked_and_work_if_spawned(run_of):
    batches = list(open_run(run_of(PAIR, "output.format=parquet")).batches())
    options = {"batch_size": None, "num_workers": 1, "collate_fn": Batch.to_torch, "timeout": 120}
    with pytest.raises(Refused, match="spawn"):
        list(DataLoader(batches, multiprocessing_context="fork", **options))
    [tensors] = DataLoader(batches, multiprocessing_context="spawn", **options)
    assert listed(tensors) == listed(batches[0].to_torch())


def test_an_empty_share_is_one_row_that_trains_nothing(batch_of):
    share = batch_of(PAIR).share(2, 3)
    assert listed(share.to_torch(pad_token_id=99)) == {
        "input_ids": [[99, 99]],
        "attention_mask": [[0, 0]],
        "loss_mask": [[0, 0]],
        "logprobs": [[0, 0]],
        "advantages": [0],
        "rewards": [0],
        "loss_weights": [[0, 0]],
        "record_index": [-1],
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
    sequences = [sequence for each in admitted("out") for sequence in each.get("sequences") or [each]]
    assert trained_tokens == sum(sum(sequence["loss_mask"]) for sequence in sequences)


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
        "token_level_scores": [[0, 0, 0, 1], [0.5, 0, 0, 0]],
        "token_level_rewards": [[0, 0, 0, 1], [0.5, 0, 0, 0]],
        "advantages": [[0.25, 0, 0.25, 0.25], [-0.25, 0, 0, 0]],
    }
    assert [part.non_tensor_batch["uid"].tolist() for part in proto.chunk(2)] == [["0"], ["0"]]


def test_verl_recomputes_the_same_advantages_from_a_data_proto(run_of):
    one_row_each = [each for each in read_jsonl(SAMPLE) if "sequences" not in each]
    [batch] = open_run(run_of(one_row_each, "groups.min_size=2", "train_on_truncation=true")).batches()
    proto = batch.to_verl(multiple_of=64)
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
        assert list(dataset[name]) == [each.get(name) for each in expected]
    assert list(dataset["advantage"]) == pytest.approx([each["advantage"] for each in expected])
    # Only some messages have tool calls, so Parquet holds the field as JSON text.
    messages = map(json.loads, dataset["messages"]) if format == "parquet" else dataset["messages"]
    recorded = {each["trajectory_id"]: each["messages"] for each in read_jsonl(SAMPLE)}
    assert list(messages) == [recorded[name] for name in dataset["trajectory_id"]]
