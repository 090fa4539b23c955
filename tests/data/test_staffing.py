import threading

import pytest

from stridewise.data import DataLoader, loader
from stridewise.data.staffing import AdaptiveStaffing, Staffing, Window
from support.loading import Computed, flat


def settled(rate_for, consumer_rate=1e9, busy=None, batch_bytes=1):
    """After 60 seconds of a loader whose workers can make `rate_for(workers)` batches a second."""
    staffing, counts = AdaptiveStaffing(2), []
    staffing.workers = 4
    for _ in range(60):
        supply = rate_for(staffing.workers)
        rate = min(supply, consumer_rate)
        staffing.consider(Window(1, rate, 1 - rate / consumer_rate, busy or rate / supply, batch_bytes))
        counts.append(staffing.workers)
    return max(counts[30:], key=counts[30:].count), staffing.prefetch


@pytest.mark.parametrize(("useful", "workers"), [(2, 4), (4, 4), (16, 16), (32, 32)])
def test_workers_are_added_only_while_they_help(useful, workers):
    assert settled(lambda count: 100 * min(count, useful)) == (workers, 2)


def test_workers_stop_growing_once_the_consumer_is_fed_and_idle_ones_go():
    assert settled(lambda count: 100 * count, consumer_rate=700)[0] == 8
    assert settled(lambda count: 1000 * count, consumer_rate=100)[0] == 1


def test_waiting_beside_idle_workers_deepens_the_queue_within_a_memory_bound():
    assert settled(lambda count: 100, busy=0.5) == (4, 8)
    assert settled(lambda count: 100 * count, batch_bytes=1 << 27) == (4, 2)


def test_a_pool_follows_its_staffing_up_and_down(monkeypatch):
    class Scripted(Staffing):
        def __init__(self, prefetch):
            super().__init__(1, prefetch)
            self.counts = iter([3] * 10 + [1] * 10 + [2] * 99)

        def consider(self, window):
            self.workers = next(self.counts)
            return True

    three_at_once = threading.Barrier(3, timeout=30)

    def sample(index):
        if index in (3, 4, 5):
            three_at_once.wait()
        return index

    monkeypatch.setattr(loader, "AdaptiveStaffing", Scripted)
    assert flat(batches := DataLoader(Computed(40, sample), num_workers="auto")) == list(range(40))
    assert batches.metrics.workers == 2
