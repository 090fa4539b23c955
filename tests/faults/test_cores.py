"""Workers that find themselves on their caller's core."""

import os

import pytest

from stridewise_kernels.cpu import cores, threads
from support.processes import on_layer, run

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="threads can't be moved")


def build_move(_):
    def has_moved(arguments, constants, index, scratch):
        core = cores.current()
        cores.leave(core)
        return int(cores.current() != core)

    return has_moved


def test_a_thread_leaves_its_core_if_it_may_and_keeps_its_affinity():
    move, allowed = threads.launcher(build_move, None, (), 1, 1), os.sched_getaffinity(0)
    try:
        for chosen in (allowed, {min(allowed)}):
            os.sched_setaffinity(0, chosen)
            assert any(move() for _ in range(5)) == (len(chosen) > 1)  # the system may move it back
            assert os.sched_getaffinity(0) == chosen
    finally:
        os.sched_setaffinity(0, allowed)


def share_one_core():
    import os

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import stridewise as sw

    for count in (2, 3):
        sw.set_num_threads(count)
        print(int(sw.ones(4_000_000).sum()))


@pytest.mark.parametrize("limit", [None, 1])
def test_launches_end_when_workers_have_no_core_or_no_thread_of_their_own(limit):
    assert run(share_one_core, OMP_THREAD_LIMIT=limit, **on_layer("omp")).split() == ["4000000"] * 2
