import gc
import signal
import threading
import time
from collections import Counter
from functools import partial

import numpy as np
import pytest

from stridewise import data
from stridewise.data import DataLoader, SampleError, SampleTimeoutError, threads, vision
from support import processes
from support.images import make_folder
from support.loading import Computed, flat, lists, loader_threads

WORKERS = pytest.mark.parametrize("count", [0, 3])


@pytest.fixture(autouse=True)
def patient_shutdown(monkeypatch):
    """On a loaded machine, a thread may not get a core within the usual second."""
    monkeypatch.setattr(threads, "_GRACE_SECONDS", 0.1)
    monkeypatch.setattr(threads, "_UNWINDING_SECONDS", 30)


def failing_at(*bad):
    return Computed(10, lambda index: 1 // 0 if index in bad else index)


def never(_=None):
    while True:
        time.sleep(0.001)


@WORKERS
def test_a_truncated_jpeg_is_named_and_skipping_it_is_counted(tmp_path, count):
    path = make_folder(tmp_path)[7]
    path.write_bytes(path.read_bytes()[:800])
    dataset, got = data.Subset(data.ImageFolder(tmp_path, vision.ToTensor()), range(1, 10)), []
    with pytest.raises(SampleError, match=r"sample 6 \(.*007.jpg\).*truncated") as raised:
        got.extend(DataLoader(dataset, 2, num_workers=count))
    assert (raised.value.index, raised.value.path, len(got)) == (6, str(path), 3)
    assert isinstance(raised.value.__cause__, vision.ImageError)
    loader = DataLoader(dataset, 2, num_workers=count, on_error="skip")
    assert [len(images) for images, _ in loader] == [2, 2, 2, 1, 1]
    assert (loader.metrics.errors, loader.metrics.samples) == (1, 8)


@WORKERS
def test_skipped_samples_reach_the_callback_in_order_up_to_the_limit(count):
    seen, got = [], []
    options = {
        "num_workers": count,
        "on_error": "skip",
        "error_callback": lambda error: seen.append(error.index),
    }
    assert lists(DataLoader(failing_at(2, 3, 8), 2, max_errors=3, **options)) == [[0, 1], [4, 5], [6, 7], [9]]
    assert seen == [2, 3, 8]
    with pytest.raises(SampleError, match=r"3 bad samples.*max_errors=2; sample 8"):
        got.extend(DataLoader(failing_at(2, 3, 8), 2, max_errors=2, **options))
    assert len(got) == 3


@WORKERS
def test_a_retry_gets_the_same_random_numbers(count):
    def loader(failures, retries):
        tries = Counter()

        def flaky(index):
            value, tries[index] = data.rng().random(), tries[index] + 1
            return value if tries[index] > failures else 1 // 0

        return DataLoader(Computed(4, flaky), 2, seed=0, num_workers=count, retries=retries)

    assert flat(retried := loader(2, 2)) == flat(loader(0, 0))
    assert (retried.metrics.retries, retried.metrics.errors) == (8, 0)
    with pytest.raises(SampleError, match="sample 0"):
        list(loader(2, 1))


@WORKERS
def test_a_stop_iteration_in_a_sample_does_not_end_the_epoch_quietly(count):
    with pytest.raises(SampleError, match="StopIteration"):
        list(DataLoader(Computed(3, lambda index: next(iter(()))), num_workers=count))


@WORKERS
def test_a_broken_stream_raises_in_its_turn(count, device):
    got = []
    with pytest.raises(ZeroDivisionError):
        got.extend(
            DataLoader((6 // x for x in (1, 2, 3, 0)), num_workers=count, on_error="skip", device=device)
        )
    assert flat(got) == [6, 3, 2]


def test_a_bad_row_index_is_named():
    with pytest.raises(SampleError, match="sample 9"):
        list(DataLoader(data.TensorDataset(np.arange(3)), 2, sampler=[0, 9]))


def test_an_image_of_another_size_is_named(tmp_path):
    vision.write_image(np.zeros((5, 5, 3), np.uint8), make_folder(tmp_path, 4)[2])
    with pytest.raises(ValueError, match=r"(?s)resize or crop.*sample 2 \(.*002.jpg"):
        list(DataLoader(data.ImageFolder(tmp_path, vision.ToTensor()), 4, num_workers=1))


@pytest.mark.filterwarnings("ignore:.*was replaced")
def test_a_dead_worker_is_replaced_a_bounded_number_of_times():
    def loader(deaths):
        fuses, events = iter(range(deaths)), []

        def sample(index):
            if index == 5 and next(fuses, None) is not None:
                raise SystemExit("gone")
            return index

        hooks = {"worker_init_fn": lambda _: events.append(1), "worker_exit_fn": lambda _: events.append(-1)}
        return DataLoader(Computed(10, sample), 2, num_workers=1, max_restarts=2, **hooks), events

    survivor, events = loader(2)
    with pytest.warns(RuntimeWarning, match="worker 0 was replaced after SystemExit"):
        assert flat(survivor) == list(range(10))
    assert (survivor.metrics.restarts, events) == (2, [1, -1] * 3)
    with pytest.raises(RuntimeError, match=r"lost in sample 5, after max_restarts=2.*gone"):
        list(loader(3)[0])


@pytest.mark.filterwarnings("ignore:.*was replaced")
def test_hooks_run_once_in_each_worker_and_their_errors_surface():
    calls = []

    def hook(number):
        calls.append((number, data.get_worker_info().id, threading.current_thread()))

    list(DataLoader(range(9), num_workers=3, worker_init_fn=hook, worker_exit_fn=hook))
    assert sorted(call[:2] for call in calls) == [(n // 2, n // 2) for n in range(6)] and len(set(calls)) == 3
    for name in ("worker_init_fn", "worker_exit_fn"):
        with pytest.raises(RuntimeError, match=name) as raised:
            list(DataLoader(range(9), num_workers=1, **{name: lambda _: 1 // 0}))
        assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_a_stuck_sample_times_out_and_may_be_skipped():
    dataset = Computed(6, lambda index: never() if index == 3 else index)
    with pytest.raises(SampleTimeoutError, match=r"sample 3.*timeout=1"):
        list(DataLoader(dataset, 2, num_workers=2, timeout=1))
    loader = DataLoader(dataset, 2, num_workers=1, timeout=1, on_error="skip")
    assert flat(loader) == [0, 1, 2, 4, 5]
    assert (loader.metrics.errors, loader.metrics.restarts) == (1, 1)


def test_a_stuck_stream_times_out():
    with pytest.raises(TimeoutError, match="reading the stream"):
        list(DataLoader(map(never, [0]), num_workers=1, timeout=0.2))


@pytest.mark.parametrize("ending", ["break", "raise", "interrupt", "drop", "collect", "close"])
@pytest.mark.parametrize("is_stream", [False, True])
def test_every_way_out_ends_the_threads_and_runs_the_hooks(ending, is_stream, request):
    def sample(index):
        return never() if index else index

    hooks = []
    dataset = map(sample, range(9)) if is_stream else Computed(9, sample)
    loader = DataLoader(dataset, num_workers=3, worker_init_fn=hooks.append, worker_exit_fn=hooks.remove)
    if ending == "break":
        for _ in loader:
            break
    elif ending == "raise":
        with pytest.raises(KeyError):
            for batch in loader:
                raise KeyError(batch)
    elif ending == "interrupt":
        # A shell starts a background job with Ctrl-C ignored.
        request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT)))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            for _ in loader:
                threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    else:
        holder = [iter(loader)]
        next(holder[0])
        assert loader_threads()
        holder += [holder] * (ending == "collect")
        if ending == "close":
            loader.close()
        else:
            del holder, loader
            if ending == "collect":
                gc.collect()
    assert not loader_threads() and not hooks


def test_a_sample_blocked_outside_python_is_left_behind_with_a_warning(monkeypatch):
    monkeypatch.setattr(threads, "_UNWINDING_SECONDS", 0.1)
    (gate := threading.Lock()).acquire()
    entered = threading.Event()
    batches = iter(
        DataLoader(Computed(2, lambda index: index and (entered.set() or gate.acquire())), num_workers=1)
    )
    next(batches)
    entered.wait()
    with pytest.warns(RuntimeWarning, match="still in sample 1"):
        del batches
    gate.release()
    for thread in loader_threads():
        thread.join()


def leave_a_stuck_loader_open():
    import threading

    from stridewise.data import DataLoader, IterableDataset

    global batches
    stream = IterableDataset(range(9), lambda item: item and threading.Event().wait())
    next(batches := iter(DataLoader(stream, num_workers=2)))


def test_the_process_ends_though_a_worker_is_stuck():
    processes.run(leave_a_stuck_loader_open)
