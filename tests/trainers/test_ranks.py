"""Dividing a batch among ranks."""

import random

import pytest

from pipeline import Refused, open_run
from pipeline.trainers.ranks import share_of
from tests.support import record
from tests.trainers.support import tokens


def loads(groups, lengths, world_size):
    shares = [share_of(groups, lengths, rank, world_size) for rank in range(world_size)]
    return [sum(lengths[position] for position in share) for share in shares]


def test_shares_are_evened_out_where_heaviest_first_leaves_them_uneven():
    # Heaviest first gives 300 + 200 + 200 against 300 + 200.
    assert loads(range(5), [300, 300, 200, 200, 200], 2) == [600, 600]


@pytest.mark.parametrize("seed", range(30))
def test_32_groups_on_4_ranks_are_whole_and_within_2_percent(seed):
    rng = random.Random(seed)
    groups = [group for group in range(32) for _ in range(rng.randint(2, 8))]
    scales = [rng.choice([rng.lognormvariate(6, 0.6), 900]) for _ in range(32)]
    lengths = [int(scales[group] * rng.uniform(0.5, 1.5)) for group in groups]
    shares = [share_of(groups, lengths, rank, 4) for rank in range(4)]
    assert sum(len({groups[position] for position in share}) for share in shares) == 32
    assert loads(groups, lengths, 4) == pytest.approx([sum(lengths) / 4] * 4, rel=0.02)


def test_too_few_groups_are_divided_by_record(run_of):
    run = open_run(run_of([record(1), record(0)]))
    assert [len(next(run.batches(rank, 3))) for rank in range(3)] == [1, 1, 0]


@pytest.mark.parametrize("long", [{"sequences": [tokens(1, 1)] * 3}, {"input_tokens": 2, "output_tokens": 4}])
def test_a_record_weighs_all_its_sequences_or_else_its_counts(batch_of, long):
    batch = batch_of([record(task=0, **long), *(record(task=n, **tokens(1, 1)) for n in (1, 2, 3))])
    assert [len(batch.share(rank, 2)) for rank in range(2)] == [1, 3]


@pytest.mark.parametrize(("rank", "world_size"), [(2, 2), (-1, 2), (0, 0), ("0", 1), (1, 1)])
def test_a_rank_outside_the_world_is_refused(run_of, rank, world_size):
    run = open_run(run_of([record()]))
    for call in (run.batches, next(run.batches()).share):
        with pytest.raises(Refused, match="world_size"):
            call(rank, world_size)
