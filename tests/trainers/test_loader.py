import random

import polars as pl
import pytest

from pipeline import FailureLimitExceeded, Policy, Refused, open_run
from pipeline.runs.payload import plan
from pipeline.trainers.ranks import share_of
from pipeline.trainers.tokens import Tokens
from tests.support import SAMPLE, admitted, record


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_ranks_together_get_every_record_once_from_any_start(cli, monkeypatch, format):
    monkeypatch.setattr(plan, "_JSON_FILE_BYTES", 150_000)
    monkeypatch.setattr("pipeline.engines.local.LocalEngine._executor", lambda self, in_python: self._threads)
    cli("run", f"input.path={SAMPLE}", "output.dir=out", "batch.size=5", f"output.format={format}")
    run, whole = open_run("out"), admitted("out")
    assert [i for batch in run.batches() for i in batch.records["trajectory_id"]] == [
        each["trajectory_id"] for each in whole
    ]
    assert next(run.batches()).records.columns == list(whole[0])
    for start in (0, 4, 10):
        ranks = [list(run.batches(rank, 4, start)) for rank in range(4)]
        assert all([batch.batch_id for batch in rank] == list(range(start, 10)) for rank in ranks)
        taken = sorted(i for rank in ranks for batch in rank for i in batch.records["trajectory_id"])
        assert taken == sorted(each["trajectory_id"] for each in whole if each["batch_id"] >= start)


@pytest.mark.parametrize("seed", range(30))
def test_32_groups_on_4_ranks_are_whole_and_within_5_percent(seed):
    rng = random.Random(seed)
    groups = [group for group in range(32) for _ in range(rng.randint(2, 8))]
    scales = [rng.choice([rng.lognormvariate(6, 0.6), 900]) for _ in range(32)]
    tokens = [int(scales[group] * rng.uniform(0.5, 1.5)) for group in groups]
    shares = [share_of(groups, tokens, rank, 4) for rank in range(4)]
    assert sum(len({groups[position] for position in share}) for share in shares) == 32
    assert [sum(tokens[position] for position in share) for share in shares] == pytest.approx(
        [sum(tokens) / 4] * 4, rel=0.05
    )


def test_too_few_groups_are_divided_by_record(run_of):
    run = open_run(run_of([record(1), record(0)]))
    assert [len(next(run.batches(rank, 3))) for rank in range(3)] == [1, 1, 0]


def test_values_survive_the_loader(run_of):
    (batch,) = open_run(
        run_of([record(n=1, big=2**70, odd=[1]), record(0.7, n=0.7, big=1, odd="x", p=float("inf"))])
    ).batches()
    assert batch.records.select("n", "big", "odd", "p").rows() == [
        (1, str(2**70), "[1]", None),
        (0.7, "1", "x", float("inf")),
    ]


def test_runs_that_have_no_batches_to_give(run_of):
    with pytest.raises(FailureLimitExceeded, match=r"a\.jsonl:2"):
        open_run(run_of([record(), record(None)], "failure_limit.max_failures=0", name="a")).batches()
    with pytest.raises(Refused, match="--to batches"):
        open_run(run_of([record()], "output.payload=false", name="b")).batches()
    assert list(open_run(run_of([record()], "where=false", name="c")).batches()) == []
    with pytest.raises(Refused, match="rank=2"):
        open_run("c").batches(2, 2)


def test_a_reader_never_gets_a_mix_of_two_runs(run_of):
    run = open_run(run_of([record(1)], "batch.size=2"))
    assert run.policy == Policy(batch={"size": 2})
    run_of([record(0)], "output.overwrite=true")
    with pytest.raises(Refused, match="replaced"):
        next(run.batches())


def tokens_of(*records):
    added = {"advantage": 1.0, "shaped_reward": 1.0, "group_index": 0}
    return Tokens.of(pl.DataFrame([each | added for each in records]), {})


def test_token_lists_are_checked():
    good = {"trajectory_id": "a", "token_ids": [1, 2], "loss_mask": [0, 1], "logprobs": [None, -0.5]}
    assert tokens_of(good).logprobs.tolist() == [0, -0.5]
    for fault in ({"loss_mask": [1]}, {"token_ids": None}, {"loss_mask": None}, {"logprobs": [0.0, float("nan")]}):
        with pytest.raises(Refused, match="record b has"):
            tokens_of(good, good | {"trajectory_id": "b"} | fault)


@pytest.mark.parametrize("last", [-0.7, 1e-3, float("-inf"), None])
def test_token_lists_are_read_exactly(run_of, last):
    records = [record(token_ids=[1, 2], logprobs=[0, -1])] * 99 + [record(token_ids=[3], logprobs=[last]), record()]
    (batch,) = open_run(run_of(records)).batches()
    assert batch.records.select("token_ids", "logprobs").rows()[-3:] == [([1, 2], [0, -1]), ([3], [last]), (None, None)]
