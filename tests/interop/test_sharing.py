"""Pickle's protocol 5, DLPack on the host, and what clients ask of a tensor's memory."""

import pickle
import sys
import weakref

import numpy as np
import pytest

import stridewise as sw
from support.arrays import DTYPES, assert_same, small


class Producer:
    """Hides a tensor's class, so that it goes through a capsule."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


class OldProducer(Producer):
    def __init__(self, x):
        super().__init__(x)
        self.__dlpack__ = lambda stream=None: x.__dlpack__()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_protocol_5_sends_a_dense_tensor_without_a_copy(dtype, axes):
    values, buffers = small((8, 16, 32), dtype).transpose(axes), []
    x = sw.asarray(values)
    data = pickle.dumps(x, 5, buffer_callback=buffers.append)
    other = pickle.loads(data, buffers=buffers)
    assert len(data) < 500 and (other.data_ptr(), other.stride()) == (x.data_ptr(), x.stride())
    assert_same(other, values)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickled_view_holds_only_its_own_values(protocol):
    values = small((300, 300))
    for view in (values[::-50, 3], values[2, 2, ...], values[:0], np.broadcast_to(values[0, :3], (2, 3))):
        data = pickle.dumps(sw.asarray(view), protocol)
        assert len(data) < 500 and pickle.loads(data).flags.writeable
        assert_same(pickle.loads(data), view)


def test_buffers_that_arrive_misaligned_or_read_only_are_safe():
    buffers = []
    data = pickle.dumps(sw.asarray(values := small(9)), 5, buffer_callback=buffers.append)
    shifted = pickle.loads(data, buffers=[memoryview(bytearray(b"." + bytes(buffers[0])))[1:]])
    assert_same(shifted, values)
    assert shifted.data_ptr() % 4 == 0
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(data, buffers=[bytes(buffers[0])]).fill_(0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("producer", [Producer, OldProducer])
def test_dlpack_shares_every_dtype(dtype, producer):
    x = sw.asarray(values := small((4, 6), dtype).T[1::2])
    other = sw.from_dlpack(producer(x), copy=False)
    assert other.data_ptr() == x.data_ptr()
    assert_same(other, values)


def test_dlpack_copies_only_what_is_unsafe_to_share_and_obeys_copy():
    x, frozen = sw.asarray(small(4)), sw.asarray(np.frombuffer(bytes(16), "float32"))
    assert np.from_dlpack(x, copy=True).ctypes.data != x.data_ptr()
    assert sw.from_dlpack(Producer(x), copy=True).data_ptr() != x.data_ptr()
    assert np.from_dlpack(x[::-1]).strides == (4,)
    with pytest.raises(BufferError, match="copy=False"):
        sw.from_dlpack(Producer(x[::-1]), copy=False)
    assert np.from_dlpack(frozen).ctypes.data != frozen.data_ptr()
    for shared, source in [(np.from_dlpack(frozen, copy=False), frozen), (np.from_dlpack(x.expand(2, 4)), x)]:
        assert shared.ctypes.data == source.data_ptr() and not shared.flags.writeable
    assert_same(sw.from_dlpack(OldProducer(x.expand(2, 4))), [small(4)] * 2)
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=1)
    with pytest.raises(AttributeError, match="asarray"):
        sw.from_dlpack([1])


def test_getsizeof_counts_the_elements_that_have_memory_of_their_own(device):
    x = sw.empty((100, 100), device=device)
    overhead = sys.getsizeof(x[:0])
    assert [sys.getsizeof(y) - overhead for y in (x, x[::2], x[0].expand(999, 100))] == [40000, 20000, 400]


def test_an_array_keeps_its_memory_when_the_tensor_gets_other_data():
    source = np.ones(4)
    x, alive = sw.asarray(source), weakref.ref(source)
    array = np.asarray(x)
    x.data = sw.zeros(4)
    del source
    assert alive() is not None and array.tolist() == [1] * 4


def test_flags_are_numpys():
    array = np.empty((4, 6))
    for view in (lambda a: a, lambda a: a.T, lambda a: a[:, ::2], lambda a: np.broadcast_to(a, (2, 4, 6))):
        for name in ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA", "WRITEABLE"):
            assert view(sw.asarray(array)).flags[name] == view(array).flags[name]
