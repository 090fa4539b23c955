import numpy as np
import pytest

from stridewise import data
from stridewise.data import DistributedSampler, RandomSampler, TokenBatchSampler, WeightedRandomSampler
from support.loading import lists


def test_a_random_sampler_reshuffles_each_pass_and_repeats_by_seed():
    sampler = RandomSampler(range(20), seed=1)
    first, second = list(sampler), list(sampler)
    assert first != second and sorted(first) == list(range(20)) and type(first[0]) is int
    assert first == list(RandomSampler(range(20), seed=1))
    assert np.bincount(list(RandomSampler(range(4), num_samples=9))).min() == 2
    assert len(set(RandomSampler(range(99), replacement=True, seed=0))) < 99


def test_weights_set_the_odds():
    counts = np.bincount(list(WeightedRandomSampler([1, 0, 3], 4000, seed=0)))
    np.testing.assert_allclose(counts, [1000, 0, 3000], rtol=0.1)
    assert sorted(WeightedRandomSampler([1e308, 0, 1e308], 2, replacement=False)) == [0, 2]


def test_a_batch_sampler_cuts_any_order():
    assert list(data.BatchSampler(data.SequentialSampler(range(5)), 2)) == [[0, 1], [2, 3], [4]]
    assert list(data.BatchSampler("abc", 2, drop_last=True)) == [["a", "b"]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[0, 4, 8], [1, 5, 9], [2, 6, 0], [3, 7, 1]]),
        ({"drop_last": True}, [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ({"remainder": "uneven"}, [[0, 4, 8], [1, 5, 9], [2, 6], [3, 7]]),
    ],
)
def test_ten_samples_over_four_ranks(options, expected):
    samplers = [DistributedSampler(range(10), 4, rank, shuffle=False, **options) for rank in range(4)]
    assert [list(sampler) for sampler in samplers] == expected
    assert [len(sampler) for sampler in samplers] == [len(share) for share in expected]


def test_ranks_come_from_the_environment_and_agree_though_their_loaders_seeds_differ(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    shares = []
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        shares += lists(data.DataLoader(range(9), 3, sampler=DistributedSampler(range(9)), seed=rank))
    assert sorted(np.ravel(shares)) == list(range(9))
    assert list(DistributedSampler([0])) == [0] and list(DistributedSampler([])) == []
    monkeypatch.delenv("RANK")
    with pytest.raises(ValueError, match="set RANK"):
        DistributedSampler(range(9))


@pytest.mark.parametrize("shuffle", [False, True])
def test_token_batches_fit_the_budget_and_cover_everything(shuffle):
    lengths = np.random.default_rng(0).integers(0, 50, 300)
    sampler = TokenBatchSampler(lengths, 120, shuffle, max_batch_size=16, seed=0)
    first, second = list(sampler), list(sampler)
    assert len(first) == len(second) == len(sampler) and (first != second) == shuffle
    assert all(len(batch) <= 16 and len(batch) * lengths[batch].max() <= 120 for batch in first)
    order = np.concatenate(first).tolist()
    assert (sorted(order) if shuffle else order) == list(range(300))
    if shuffle:
        assert sum(len(batch) * lengths[batch].max() for batch in first) < 1.05 * lengths.sum()


def test_ranks_get_as_many_token_batches_as_each_other():
    lengths = np.random.default_rng(0).integers(1, 50, 101)
    samplers = [TokenBatchSampler(lengths, 99, num_replicas=4, rank=rank) for rank in range(4)]
    shares = [lists(data.DataLoader(range(101), batch_sampler=sampler)) for sampler in samplers]
    assert len(set(map(len, shares))) == 1
    assert {index for share in shares for batch in share for index in batch} == set(range(101))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WeightedRandomSampler([1, -1], 1), "negative"),
        (lambda: WeightedRandomSampler([1, 0], 2, replacement=False), "above zero"),
        (lambda: RandomSampler([], num_samples=1), "empty"),
        (lambda: DistributedSampler([0], 2, 2), "out of range"),
        (lambda: DistributedSampler([0], 2, 0, remainder="wrap"), "one of"),
        (lambda: TokenBatchSampler([3, 9], 8), "sample 1 has 9 tokens"),
    ],
)
def test_bad_samplers_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("indices", [[], [7, 2, 2, 5, 9, 0], range(3, 9), np.arange(9, dtype=np.uint8)])
def test_a_subset_sampler_shuffles_its_indices(indices):
    for dataset in (range(10), data.TensorDataset(np.arange(10))):
        loader = data.DataLoader(dataset, 4, sampler=data.SubsetRandomSampler(indices), seed=0)
        first, second = ([i for batch in loader for i in np.ravel(batch).tolist()] for _ in range(2))
        assert sorted(first) == sorted(second) == sorted(indices) and (first != second or not first)
    with pytest.raises(TypeError, match="whole numbers"):
        data.SubsetRandomSampler([True, False])
