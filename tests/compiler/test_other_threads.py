"""Tracing leaves the process's other threads alone."""

import threading
from concurrent.futures import ThreadPoolExecutor

import stridewise as sw


def test_finding_stored_tensors_does_not_break_a_tuple_that_another_thread_is_building():
    done, stored = threading.Event(), []

    def build_tuples():
        while not done.is_set():
            tuple(i for i in range(1001))

    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(build_tuples)
        try:
            for _ in range(8):
                sw.compile(lambda x: stored.append(x + 1))(sw.ones(3))
        finally:
            done.set()
        building.result()
    assert stored[-1].tolist() == [2, 2, 2]
