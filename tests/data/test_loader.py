import json
import sqlite3
import threading
import time

import numpy as np
import pytest

import stridewise as sw
from stridewise import data
from stridewise.data import DataLoader, IterableDataset, TensorDataset, vision
from support.images import make_folder
from support.loading import Computed, flat, lists

AUGMENTED = vision.Compose(
    [
        vision.RandomResizedCrop(8),
        vision.RandomHorizontalFlip(),
        vision.ColorJitter(0.3, hue=0.1),
        vision.ToTensor(),
    ]
)


def noisy(index):
    return np.array([index, data.rng().random(), sw.random.rand().item()])


@pytest.mark.parametrize("workers", [0, 3])
def test_batches_cover_the_dataset_in_order(workers):
    loader = DataLoader(range(7), 3, num_workers=workers)
    assert (lists(loader), len(loader)) == ([[0, 1, 2], [3, 4, 5], [6]], 3)
    loader = DataLoader(range(7), 3, num_workers=workers, drop_last=True)
    assert (lists(loader), len(loader)) == ([[0, 1, 2], [3, 4, 5]], 2)
    assert list(DataLoader([], 3, shuffle=True, num_workers=workers)) == []
    assert list(DataLoader(["a", "b"], None, num_workers=workers)) == ["a", "b"]
    assert lists(DataLoader({"x": 1, "y": 2}, batch_sampler=[["y"], ["x", "y"]], num_workers=workers)) == [
        [2],
        [1, 2],
    ]


def test_a_slow_batch_is_still_delivered_first():
    overtaken = threading.Event()

    def sample(index):
        assert index or overtaken.wait(30)
        if index == 3:
            overtaken.set()
        return index

    assert flat(DataLoader(Computed(6, sample), num_workers=2)) == list(range(6))


def test_one_seed_gives_the_same_batches_with_any_workers(tmp_path):
    make_folder(tmp_path)

    def two_epochs(workers, seed=5):
        dataset = data.ImageFolder(tmp_path, AUGMENTED)
        loader = DataLoader(dataset, 3, shuffle=True, seed=seed, num_workers=workers)
        return [lists(batch) for _ in range(2) for batch in loader]

    expected = two_epochs(0)
    assert all(two_epochs(workers) == expected for workers in (1, 2, 3, 4, "auto"))
    assert two_epochs(0, seed=6) != expected


def test_random_draws_never_repeat_across_workers_epochs_or_oversampling():
    for sampler in (None, data.WeightedRandomSampler([1] * 20, 60), [0, 0, 0, 1]):
        loader = DataLoader(Computed(20, noisy), 2, sampler=sampler, num_workers=4)
        draws = np.array(flat(loader) + flat(loader))[:, 1:]
        assert len(np.unique(draws)) == draws.size


def test_a_samples_randomness_depends_on_its_index_not_its_place():
    orders = [
        {},
        {"shuffle": True},
        {"sampler": sw.asarray(np.arange(9)[::-1])},
        {"sampler": list(np.arange(9))},
    ]
    first, *others = (sorted(flat(DataLoader(Computed(9, noisy), 2, seed=1, **order))) for order in orders)
    assert others == [first] * 3


def test_without_a_seed_a_loader_follows_sw_random_and_leaves_it_alone():
    def run(**options):
        sw.random.seed(3)
        return flat(DataLoader(Computed(9, noisy), 2, True, **options)), sw.random.rand().item()

    assert run() == run(num_workers=2, worker_init_fn=sw.random.seed)
    assert flat(DataLoader(range(30), 2, True)) != flat(DataLoader(range(30), 2, True))


def test_epochs_move_on_unless_they_are_set():
    loader = DataLoader(range(30), 4, sampler=(sampler := data.DistributedSampler(range(30), 2, 1)))
    epochs = [flat(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2] and loader.epoch == 3
    sampler.set_epoch(1)
    assert flat(loader) == epochs[1] == list(sampler)
    loader.set_epoch(0)
    assert flat(loader) == epochs[0]


@pytest.mark.parametrize("is_stream", [False, True])
def test_resuming_gives_the_remaining_batches_and_loads_no_others(is_stream):
    loaded = []

    def make(**options):
        def sample(index):
            loaded.append(index)
            return noisy(index)

        dataset = IterableDataset(range(20), sample) if is_stream else Computed(20, sample)
        return DataLoader(dataset, 2, shuffle=not is_stream, **options)

    whole, stopped = make(seed=4), make(seed=4, num_workers=3)
    expected = [lists(whole) for _ in range(3)]
    lists(stopped)
    for count, _ in enumerate(stopped, 1):
        if count == 3:
            break
    resumed = make(num_workers=2)
    resumed.load_state_dict(state := json.loads(json.dumps(stopped.state_dict())))
    assert resumed.state_dict() == state
    resumed.set_epoch(resumed.epoch)
    loaded.clear()
    assert lists(resumed) == expected[1][3:] and len(loaded) == 14
    stopped.load_state_dict(resumed.state_dict())
    assert lists(stopped) == lists(resumed) == expected[2]


def test_a_state_is_refused_by_a_loader_that_would_give_other_batches():
    def loader(size=20, batch_size=2, rank=0):
        return DataLoader(range(size), batch_size, sampler=data.DistributedSampler(range(size), 2, rank))

    next(iter(saved := loader()))
    for other, message in (
        (loader(size=21), "samples"),
        (loader(batch_size=3), "batch_size"),
        (loader(rank=1), "rank"),
    ):
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(saved.state_dict())
            list(other)
    with pytest.raises(ValueError, match="no loader's state"):
        saved.load_state_dict({"epoch": 1})


def test_a_stream_has_one_reader_and_parallel_transforms():
    readers, together = [], threading.Barrier(2, timeout=30)

    class Stream(IterableDataset):
        def __iter__(self):
            readers.append(data.get_worker_info())
            yield from range(10)

    def doubled(item):
        together.wait()
        return 2 * item

    assert flat(DataLoader(Stream().map(doubled).map(abs), num_workers=4)) == list(range(0, 20, 2))
    assert readers == [None]
    assert lists(DataLoader(Stream(), 4, num_workers=4, drop_last=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_streams_own_shuffle_follows_the_seed():
    stream = IterableDataset(lambda: (data.rng().random() for _ in range(5)))
    first, second = (DataLoader(stream, 2, seed=1, num_workers=workers) for workers in (0, 2))
    assert flat(first) == (epoch := flat(second)) != flat(second) and len(set(epoch)) == 5


def test_a_cursor_is_read_once_and_a_second_epoch_is_not_silently_empty():
    cursor = (connection := sqlite3.connect(":memory:")).execute("values (1), (2), (3)")
    loader = DataLoader(IterableDataset(cursor, lambda row: row[0]), 2, num_workers=2)
    assert lists(loader) == [[1, 2], [3]]
    with pytest.raises(RuntimeError, match="used up the Cursor"):
        list(loader)
    connection.close()


@pytest.mark.parametrize("is_stream", [False, True])
def test_workers_stay_within_the_prefetch_bound(is_stream):
    seen = []
    source = (seen.append(index) or index for index in range(999))
    dataset = source if is_stream else Computed(999, lambda index: seen.append(index) or index)
    with DataLoader(dataset, 2, num_workers=2, prefetch_factor=3) as loader:
        next(batches := iter(loader))
        while loader.metrics.bytes_held < 6 * 16:
            time.sleep(0.001)
        time.sleep(0.05)
        assert sorted(seen) == list(range(2 * (1 + 6)))
    assert list(batches) == []


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "worker_init_fn": id}])
def test_rows_are_gathered_not_visited(options, device):
    x, y = np.arange(40.0).reshape(2, 20).T, np.arange(20)
    whole = TensorDataset(sw.asarray(x, device=device), y)
    dataset = data.Subset(data.Subset(whole, range(19, -1, -1)), range(0, 20, 2))
    loader = DataLoader(dataset, 4, shuffle=True, seed=0, **options)
    batches = list(loader)
    for rows, labels in batches:
        np.testing.assert_array_equal(rows.cpu(), x[labels.numpy()], strict=True)
    slowly = DataLoader(
        dataset, 4, shuffle=True, seed=0, collate_fn=lambda samples: data.default_collate(samples)
    )
    assert [lists(batch) for batch in slowly] == [lists(batch) for batch in batches]
    launches = sw.explain(list, DataLoader(whole, 10)).launches
    assert [launch.op for launch in launches if launch.op != "transfer"] == ["gather"] * 4


def test_a_subset_by_a_list_of_numpys_integers_is_gathered_too():
    loader = DataLoader(data.Subset(TensorDataset(np.arange(9)), list(np.arange(9)[::-2])), 5)
    report = sw.explain(list, loader)
    assert {launch.op for launch in report.launches} == {"gather"}
    assert report.result[0][0].tolist() == [8, 6, 4, 2, 0]


def test_a_subclasss_own_getitem_is_never_bypassed(tmp_path):
    class Rows(TensorDataset):
        def __getitem__(self, index):
            return -super().__getitem__(index)[0]

    class Images(data.ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0].ndim

    make_folder(tmp_path, 2)
    assert flat(DataLoader(Rows(np.arange(3)), 2)) == [0, -1, -2]
    assert flat(DataLoader(Images(tmp_path, vision.ToTensor()), 2)) == [3, 3]


def test_an_image_is_written_straight_into_its_batch(tmp_path):
    make_folder(tmp_path, 4)
    steps = [
        vision.Resize(20),
        vision.CenterCrop(16),
        vision.ToTensor(),
        vision.Normalize([0.5] * 3, [0.2] * 3),
    ]
    dataset = data.Subset(data.ImageFolder(tmp_path, vision.Compose(steps)), [3, 0, 1])
    report = sw.explain(list, DataLoader(dataset, 3))
    assert [launch.op for launch in report.launches] == ["scale_pixels"] * 3
    ((images, labels),) = report.result
    assert (images.tolist(), labels.tolist()) == ([dataset[i][0].tolist() for i in range(3)], [1, 0, 0])


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_arrive_on_the_device(workers, device):
    dataset = Computed(5, lambda index: {"x": np.full(3, index), "y": [index, f"#{index}"]})
    batches = list(DataLoader(dataset, 2, num_workers=workers, device=device))
    assert [batch["x"][:, 2].tolist() for batch in batches] == [[0, 1], [2, 3], [4]]
    assert (batches[2]["x"].device, batches[2]["y"][0].device, batches[2]["y"][1]) == (device, device, ["#4"])


def test_workers_leave_the_kernels_threads_to_the_consumer(monkeypatch, set_threads):
    from stridewise_kernels.cpu import threads

    set_threads(2)
    askers, x = set(), sw.ones(1 << 20)
    monkeypatch.setattr(threads._Team, "job_for", lambda *_: askers.add(threading.current_thread()))
    for batch in DataLoader(Computed(4, lambda index: x + index), num_workers=2):
        batch + 1
    assert askers == {threading.current_thread()}


@pytest.mark.parametrize(
    ("loading", "consuming", "verdict"), [(3, 2, "Loading is"), (1, 38, "The consumer is")]
)
def test_metrics_name_the_bottleneck(monkeypatch, loading, consuming, verdict):
    ticks = []
    monkeypatch.setattr(data.loader, "perf_counter", lambda: sum(ticks))
    loader = DataLoader(Computed(8, lambda index: ticks.append(loading) or index), 2)
    for _ in loader:
        ticks.append(consuming)
    metrics = loader.metrics
    assert metrics.verdict.startswith(verdict) and str(metrics).endswith(metrics.verdict)
    assert (metrics.samples, metrics.batches, metrics.wait_per_batch) == (8, 4, 2 * loading)
    assert metrics.samples_per_second == 8 / (8 * loading + 3 * consuming)
    assert metrics.wait_share == 2 * loading / (2 * loading + consuming)


def test_metrics_count_what_waits_in_the_queue():
    loader = DataLoader(Computed(8, lambda index: np.zeros(10)), 2, num_workers=1, prefetch_factor=4)
    for _ in loader:
        while loader.metrics.bytes_held < 160 * (4 - loader.metrics.batches):
            time.sleep(0.001)
    metrics = loader.metrics
    assert (metrics.workers, metrics.queue_capacity, metrics.bytes_held) == (1, 4, 0)
    assert metrics.peak_bytes_held >= 3 * 160 and metrics.queue_depth >= (3 + 2 + 1) / 4
    assert 0 < metrics.worker_busy_share <= 1


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ("photos/", {}, "ImageFolder"),
        ([1], {"batch_size": 0}, "at least 1"),
        ([1], {"shuffle": True, "sampler": [0]}, "not both"),
        ([1], {"batch_size": 2, "batch_sampler": [[0]]}, "replaces"),
        ([1], {"batch_sampler": [0]}, "lists of indices"),
        (iter([1]), {"shuffle": True}, "own order"),
        ([1], {"num_workers": "many"}, "auto"),
        ([1], {"timeout": 1}, "needs num_workers"),
        ([1], {"on_error": "retry"}, "retries="),
        ([1], {"max_errors": 1}, "skip"),
        ([1], {"seed": 1.5}, "whole number"),
        ([1], {"device": "abacus"}, "abacus"),
    ],
)
def test_bad_options_say_what_to_do(dataset, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(DataLoader(dataset, **options))


def test_workers_seeds_differ_between_workers_and_epochs_but_not_between_runs():
    def seeds():
        found = []
        loader = DataLoader(
            range(3),
            num_workers=3,
            seed=0,
            worker_init_fn=lambda _: found.append(data.get_worker_info().seed),
        )
        list(loader), list(loader)
        return set(found)

    assert len(first := seeds()) == 6 and first == seeds() and max(first) < 2**32


@pytest.mark.parametrize("option", [{"persistent_workers": True}, {"in_order": False}])
def test_pytorchs_options_for_processes_change_nothing(option):
    assert flat(DataLoader(range(5), 2, num_workers=2, **option)) == [0, 1, 2, 3, 4]
    with pytest.raises(NotImplementedError, match="hooks start afresh"):
        DataLoader(range(5), num_workers=2, persistent_workers=True, worker_init_fn=print)


def test_unbatched_arrays_become_tensors():
    ((x, rest),) = DataLoader([(np.arange(2), {"names": np.array(["a"]), "count": 3})], batch_size=None)
    assert type(x) is sw.Tensor and (x.tolist(), rest["names"].tolist(), rest["count"]) == ([0, 1], ["a"], 3)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("count", [7, 200])
def test_items_that_an_abandoned_pass_read_ahead_come_in_the_next(workers, count):
    loader = DataLoader(iter(range(count)), 2, num_workers=workers)
    reopened = DataLoader(IterableDataset(lambda: iter(range(count))), 2, num_workers=workers)
    assert [next(iter(loader)).tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    next(iter(reopened))
    assert (flat(loader), flat(reopened)) == (list(range(4, count)), list(range(count)))
    with pytest.raises(RuntimeError, match="used up"):
        list(loader)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("new", "given"),
    [
        (lambda: np.zeros(1), lambda x: x),
        (lambda: sw.zeros(2), lambda x: (x[:1], "view")),
        (lambda: [0], lambda x: x),
        (dict, lambda x: x),
        (lambda: bytearray(1), lambda x: np.frombuffer(x, np.uint8)),
    ],
)
@pytest.mark.parametrize("turns", [1, 2])
def test_a_stream_may_fill_the_same_buffers_again(new, given, turns, workers):
    def items():
        buffers = [new() for _ in range(turns)]
        for i in range(12):
            buffers[i % turns][0] = i
            yield given(buffers[i % turns])

    stream = IterableDataset(items, lambda item: float(np.ravel(item[0])[0]))
    assert flat(DataLoader(stream, 3, num_workers=workers)) == list(range(12))


def test_a_stream_of_new_arrays_is_not_copied():
    arrays = [np.zeros(2) for _ in range(9)]
    assert next(iter(DataLoader(iter(arrays), 9, collate_fn=list)))[-1] is arrays[-1]


@pytest.mark.parametrize("name", ["dataset", "batch_size", "sampler", "drop_last", "num_workers"])
def test_an_option_that_would_be_ignored_cannot_be_set(name):
    with pytest.raises(AttributeError, match=f"{name} can't change"):
        setattr(DataLoader(range(4)), name, 2)
