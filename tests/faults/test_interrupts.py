"""Ctrl-C at awkward moments, and a threading layer that is missing."""

import importlib.util

import pytest

from stridewise_kernels.cpu import entry, threads
from support.processes import run


def interrupt_numbas_import():
    import signal
    import sys

    import stridewise as sw

    class Interrupter:
        def find_spec(self, name, *_):
            if name == "numba.core.typing":
                sys.meta_path.remove(self)
                signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.meta_path.insert(0, Interrupter())
    try:
        sw.ones(3)
    except KeyboardInterrupt:
        print((sw.ones(3) * 2.5).tolist())


def test_ctrl_c_during_the_first_compile_arrives_and_breaks_nothing(tmp_path):
    assert run(interrupt_numbas_import, STRIDEWISE_CACHE_DIR=tmp_path) == "[2.5, 2.5, 2.5]"


def list_python_calls_while_freeing():
    import sys

    import stridewise as sw

    x, calls = sw.ones(100_000), []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    del x
    sys.setprofile(None)
    print(calls, sw.memory.stats().in_use_bytes)


def test_freeing_a_tensor_runs_no_python_that_could_swallow_ctrl_c():
    assert run(list_python_calls_while_freeing) == "[] 0"


def sum_and_show_warnings():
    import warnings

    import stridewise as sw

    with warnings.catch_warnings(record=True) as caught:
        totals = [int(sw.ones(4_000_000).sum()) for _ in range(2)]
    print(totals, sum("one thread" in str(warning.message) for warning in caught))


@pytest.mark.skipif(importlib.util.find_spec("tbb") is not None, reason="TBB is installed")
def test_a_threading_layer_that_is_missing_leaves_one_thread():
    assert run(sum_and_show_warnings, NUMBA_THREADING_LAYER="tbb") == "[4000000, 4000000] 1"


def interrupt_while_freeing():
    import signal

    import stridewise as sw
    from stridewise_kernels.interrupts import Postponed

    signal.signal(signal.SIGINT, signal.default_int_handler)
    for limit in (1 << 30, 0):
        sw.memory.set_pool_limit(limit)
        for megabytes in (1, 100):
            doomed = [*[sw.empty(megabytes << 20, "uint8") for _ in range(3)], Postponed()]
            try:
                del doomed  # from last to first
                (lambda: None)()
            except KeyboardInterrupt:
                print(sw.memory.stats().in_use_bytes)


def test_ctrl_c_that_lands_in_a_finaliser_arrives_however_much_is_leased():
    assert run(interrupt_while_freeing).split() == ["0"] * 4


def hold_large_tensors_to_the_very_end():
    import os
    import sys

    import stridewise as sw

    globals()["held"] = [sw.empty(100 << 20, "uint8") for _ in range(2)]
    sys.kept = list(sys.modules.values())  # so that their globals are cleared, from the last imported back
    os.dup2(1, 2)


def test_a_finaliser_that_outlives_the_modules_is_silent():
    assert run(hold_large_tensors_to_the_very_end) == ""


def test_slices_shrink_when_tasks_are_slower_than_their_estimate(monkeypatch):
    now, slices = [0], []

    def call(job, first, last, workers):
        slices.append(range(first, last))
        now[0] += (last - first) * 50 * threads.TASK_TIME
        return 0

    monkeypatch.setattr(entry, "clock", lambda: now[0])
    threads._long_launch(call, 50_000, 50_000 * threads.TASK_TIME, 1)()
    assert [task for part in slices for task in part] == list(range(50_000))
    assert max(map(len, slices)) * 50 * threads.TASK_TIME < 200_000_000
