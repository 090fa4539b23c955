"""sw.memory.scope."""

import gc
import threading

import numpy as np
import pytest

import stridewise as sw

MIB = 1 << 20


def block(nbytes, device=None):
    return sw.empty(nbytes, sw.uint8, device=device)


@pytest.mark.parametrize("size", [100, MIB])
def test_a_scope_reports_its_peak_and_what_is_alive(device, size):
    with sw.memory.scope() as scope:
        kept = block(size, device)
        for _ in range(3):
            block(2 * size, device)
    assert (scope.peak_bytes, scope.live_bytes) == (3 * size, size)
    assert scope.alive == [("empty", (size,), sw.uint8, device, size)]
    assert f"uint8[{size}] on {device}, from empty" in str(scope)
    del kept
    assert (scope.peak_bytes, scope.live_bytes, scope.alive) == (3 * size, 0, [])


def test_scopes_nest():
    with sw.memory.scope() as outer:
        tensors = [block(1)]
        with sw.memory.scope() as inner:
            tensors += [block(10), block(100)]
            del tensors[0], tensors[-1]
        tensors.append(block(50))
    assert (inner.peak_bytes, inner.live_bytes) == (110, 10)
    assert (outer.peak_bytes, outer.live_bytes) == (111, 60)


def test_new_memory_counts_once_and_shared_memory_not_at_all(tmp_path):
    array, old = np.ones((4, 4), "float32"), sw.ones((4, 4))
    sw.save(path := tmp_path / "x.npy", array)
    with sw.memory.scope() as scope:
        kept = [old.T[1:], sw.asarray(array), old.add_(1), np.atleast_3d(old), sw.load(path, mmap=True)]
        assert scope.peak_bytes == 0
        kept += [old + 1, old.T.reshape(-1), sw.asarray(array.tolist()), np.cbrt(old), sw.load(path)]
        kept += [sw.random.randn(4, 4), sw.asarray(array, copy=True)]
        assert [item.nbytes for item in scope.alive] == [64] * 7
        old += old.T
        assert (scope.peak_bytes, scope.live_bytes) == (64 * 8, 64 * 7)


@pytest.mark.parametrize("keep", [lambda x: x[1:], lambda x: x.numpy()[1:], np.from_dlpack])
def test_exit_gives_idle_memory_back_and_leaves_live_memory_alone(keep):
    gc.collect()
    with pytest.raises(KeyError), sw.memory.scope() as scope:
        kept = keep(sw.ones(MIB))
        block(8 * MIB)
        assert sw.memory.stats().pooled_bytes >= 8 * MIB
        raise KeyError
    assert sw.memory.stats().pooled_bytes == 0
    others = [sw.zeros(MIB) for _ in range(3)]
    assert np.asarray(kept).all() and not np.asarray(others).any()
    assert scope.live_bytes == 4 * MIB
    in_use = sw.memory.stats().in_use_bytes
    del kept
    assert scope.live_bytes == 0 and sw.memory.stats().in_use_bytes == in_use - 4 * MIB


def test_a_scope_counts_its_own_thread_and_sees_frees_from_any():
    tensors = []

    def swap():
        tensors[:] = [block(1000)]

    with sw.memory.scope() as scope:
        tensors.append(block(10))
        thread = threading.Thread(target=swap)
        thread.start()
        thread.join()
    assert (scope.peak_bytes, scope.live_bytes) == (10, 0)


def test_the_pools_limit_can_be_set():
    before = sw.memory.stats().pool_limit_bytes
    block(8 * MIB)
    try:
        sw.memory.set_pool_limit(MIB)
        assert sw.memory.stats().pooled_bytes <= sw.memory.stats().pool_limit_bytes == MIB
        with pytest.raises(ValueError, match="negative"):
            sw.memory.set_pool_limit(-1)
    finally:
        sw.memory.set_pool_limit(before)
