"""The timer against a simulated clock, so that nothing here depends on the machine's speed."""

from itertools import groupby
from types import SimpleNamespace

import pytest

from stridewise_bench import contention
from stridewise_bench.results import ONE_THREAD, OURS
from stridewise_kernels.measure import timing


class Clock:
    def __init__(self):
        self.now = self.spinning_until = 0.0

    def perf_counter(self):
        return self.now

    def process_time(self):
        return min(self.now, self.spinning_until)

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(timing, "time", Clock())
    return timing.time


def test_contenders_take_turns_and_samples_are_per_call(clock):
    order = []

    def costing(name, seconds):
        return lambda calls: (order.append(name), clock.sleep(calls * seconds))

    contenders = {"tiny": costing("tiny", 1e-6), "long": costing("long", 1.0)}
    samples = timing.interleave(contenders, timing.Effort(rounds=2, turn_seconds=0.002))
    assert [name for name, _ in groupby(order)] == ["tiny", "long", "tiny", "long"]
    assert samples["tiny"] == pytest.approx([1e-6] * len(samples["tiny"]))
    assert samples["long"] == pytest.approx([1.0, 1.0])


def test_tiny_calls_are_batched(clock):
    batches = []
    timing.take_turn(lambda calls: (batches.append(calls), clock.sleep(calls * 1e-6)), 0.001)
    assert batches[-1] >= 100


@pytest.mark.parametrize(("spin", "waited"), [(0.0, 0.0), (0.1, 0.1), (100.0, 0.5)])
def test_the_pause_lasts_while_threads_spin_but_not_forever(clock, spin, waited):
    clock.spinning_until = spin
    timing.wait_until_quiet()
    assert clock.now == pytest.approx(waited, abs=0.025)


def test_the_contended_baseline_runs_on_one_thread(clock):
    threads = [4]
    sw = SimpleNamespace(get_num_threads=lambda: threads[-1], set_num_threads=threads.append)
    contenders = {OURS: lambda calls: clock.sleep(calls / threads[-1])}
    samples = contention.sample_contended(contenders, timing.Effort(1, 0.01), sw)
    assert samples == {OURS: [pytest.approx(0.25)], ONE_THREAD: [pytest.approx(1.0)]}


def test_the_busy_process_is_stopped_after_an_error():
    with pytest.raises(KeyboardInterrupt), contention.busy_core() as child:
        assert child.poll() is None
        raise KeyboardInterrupt
    assert child.poll() is not None


def test_the_busy_process_leaves_when_its_parent_is_gone():
    with contention.busy_core() as child:
        child.stdin.close()
        assert child.wait(timeout=30) == 0
