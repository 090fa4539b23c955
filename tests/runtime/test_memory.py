"""The pool, and how much ops allocate."""

import gc
import sys
import tracemalloc

import pytest

import stridewise as sw
from stridewise_kernels.cpu import buffers

MIB = 1 << 20


@pytest.fixture(autouse=True)
def empty_pool():
    gc.collect()
    sw.memory.release()


def test_a_large_buffer_is_counted_reused_and_released():
    before = sw.memory.stats().in_use_bytes
    view = sw.empty(MIB, sw.uint8)[:1]
    address = view.data_ptr()
    assert sw.memory.stats().in_use_bytes == before + MIB
    del view
    assert sw.memory.stats()[:3] == (before, before + MIB, MIB)
    assert sw.empty(MIB // 4).data_ptr() == address
    sw.memory.release()
    assert sw.memory.stats()[:3] == (before, before, 0)


def test_a_shrinking_tensor_reuses_a_buffer_of_under_twice_its_size():
    before, address = sw.memory.stats().in_use_bytes, sw.empty(8 * MIB, sw.uint8).data_ptr()
    assert {sw.empty(size * MIB, sw.uint8).data_ptr() for size in (7, 6, 5)} == {address}
    assert sw.memory.stats()[:3] == (before, before + 8 * MIB, 8 * MIB)
    assert sw.empty(4 * MIB, sw.uint8).data_ptr() != address


@pytest.mark.parametrize("size", [1, 1000, MIB, 5 * MIB])
def test_new_tensors_start_on_a_cache_line(size):
    assert sw.empty(size, sw.uint8).data_ptr() % 64 == 0


def test_idle_buffers_stay_within_the_limit(monkeypatch):
    monkeypatch.setattr(buffers.pool, "limit_bytes", 8 * MIB)
    tensors = [sw.empty(size * MIB, sw.uint8) for size in range(1, 11)]
    tensors.clear()
    assert sw.memory.stats().pooled_bytes <= 8 * MIB


def test_a_buffer_can_come_back_while_the_pool_is_locked():
    x = sw.empty(8 * MIB, sw.uint8)
    with buffers.pool.lock:  # as when the collector runs in the middle of an allocation
        del x
    assert sw.memory.stats().pooled_bytes == 8 * MIB


def test_small_ops_leak_nothing():
    x = sw.ones(8)

    def churn():
        for _ in range(5000):
            (x * 2.0 + 1).sum()[None].numpy()
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(x._layout), sys.getrefcount(sw.Tensor)

    churn()
    assert churn() == pytest.approx(churn(), abs=100)


# Each takes a 2048 x 2048 float32 tensor, and a bool one.
OPS = {
    "transposed add": lambda x, mask: x + x.T,
    "mixed dtypes": lambda x, mask: x * mask,
    "in place": lambda x, mask: x.add_(x[0].clone())[:0],
    "where": lambda x, mask: sw.where(mask, x, 0.0),
    "clip": lambda x, mask: x.clip(0.0, 1.0),
    "masked assignment": lambda x, mask: x.__setitem__(mask, 1.0) or x[:0],
    "select": lambda x, mask: x[mask],
    "sum": lambda x, mask: x.sum(0),
    "var": lambda x, mask: x.var(0),
    "logsumexp": lambda x, mask: x.logsumexp(),
    "count_nonzero": lambda x, mask: sw.count_nonzero(x),
    "argmax": lambda x, mask: x.T.argmax(),
    "softmax": lambda x, mask: x.softmax(0),
    "cumsum": lambda x, mask: x.cumsum(0),
    "flat cumsum": lambda x, mask: x.cumsum(),
    "matmul": lambda x, mask: x[:16] @ x.T,
    "mixed matmul": lambda x, mask: x[:16] @ mask,
    "matrix by vector": lambda x, mask: x @ x[0],
    "concat": lambda x, mask: sw.concat([x, mask]),
    "roll": lambda x, mask: x.roll((1, 1), (0, 1)),
    "tril": lambda x, mask: x.tril(),
    "normal": lambda x, mask: sw.random.normal(1.0, 2.0, x.shape),
    "half normal": lambda x, mask: sw.random.standard_normal(x.shape, sw.float16),
    "half uniform": lambda x, mask: sw.random.random(x.shape, sw.float16),
    "integers": lambda x, mask: sw.random.integers(9, size=x.shape),
    "permutation": lambda x, mask: sw.random.permutation(MIB),
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_allocates_no_more_than_its_output_and_bounded_scratch(name):
    x, mask = sw.ones((2048, 2048)), sw.ones((2048, 2048), sw.bool)
    OPS[name](x, mask)  # compiles
    sw.memory.release()
    before = sw.memory.stats().in_use_bytes
    tracemalloc.start()  # sees NumPy's allocations, which the pool does not
    try:
        result = OPS[name](x, mask)
        outside_pool = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sw.memory.stats().peak_bytes - before + outside_pool <= result.nbytes + 2 * MIB
