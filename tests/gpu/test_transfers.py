"""Tensors move between devices when asked to, visibly, and at no other time."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stridewise as sw
from support.arrays import assert_same, launched, read, small
from support.strategies import broadcastable_to, operands, shapes

pytestmark = pytest.mark.gpu_only


@given(data=st.data())
def test_any_layout_moves_either_way_into_a_writeable_copy(device, data):
    there, back = data.draw(st.permutations(["cpu", device]))
    x = data.draw(operands("int16", there))
    moved = x.tensor.to(
        back, data.draw(st.sampled_from([None, sw.float64])), non_blocking=data.draw(st.booleans())
    )
    sw.synchronize()
    assert moved.device == back
    assert_same(moved, x.array.astype(moved.dtype))
    moved.fill_(1)
    x.check()


@given(data=st.data())
def test_copy_crosses_devices_with_any_layouts_and_dtypes(device, data):
    (there, back), shape = data.draw(st.permutations(["cpu", device])), data.draw(shapes())
    source_shape = data.draw(st.just(shape) | broadcastable_to(shape))
    source = data.draw(operands(data.draw(st.sampled_from(["float32", "int8"])), there, source_shape))
    out = data.draw(operands("float32", back, shape, writeable=True))
    assert out.tensor.copy_(source.tensor, non_blocking=data.draw(st.booleans())) is out.tensor
    sw.synchronize(device)
    out.check_holds(np.broadcast_to(source.array, shape).astype("float32"))


def test_a_move_keeps_the_memory_order_and_is_skipped_when_there_is_nowhere_to_go(device):
    x = sw.asarray(small((3, 4, 5))).permute(2, 0, 1).to(device)
    assert x.stride() == x.cpu().stride() == (1, 20, 5)
    assert x.to(device) is x.to_device(device) is sw.asarray(x) is x
    assert pickle.loads(pickle.dumps(x)).device == sw.zeros_like(x).device == device
    assert repr(x[0, 0, :0]) == f"Tensor([], dtype=float32, device={device!r})"
    with pytest.raises(ValueError, match="copy=False"):
        sw.asarray(x, device="cpu", copy=False)


def test_explain_shows_each_transfer_and_the_copy_that_it_needs(device):
    report = sw.explain(lambda: sw.asarray(small((4, 6)), device=device)[:, ::2].cpu())
    assert [(x.kernel, x.device) for x in report.launches] == [
        ("transfer.upload", device),
        ("elementwise.general", device),
        ("transfer.download", device),
    ]
    assert report.launches[0].reason == f"96 bytes move from cpu to {device}"
    x = sw.ones(3, device=device)
    for call in (x.tolist, x[0].item, x.__repr__):
        assert launched(call)[1] == ["transfer.download"]
    drawn_on_the_host = launched(sw.random.randn, 3)[1]
    assert launched(sw.random.randn, 3, device=device)[1] == [*drawn_on_the_host, "transfer.upload"]


def test_pinned_memory_is_copied_to_and_from_without_staging(device):
    values = small((64, 33))
    pinned, x = sw.asarray(values).pin_memory(device), sw.empty((64, 33), device=device)
    assert pinned.is_pinned() and pinned[1:].is_pinned() and not sw.asarray(values).is_pinned()
    assert pinned.pin_memory(device) is pinned
    assert launched(x.copy_, pinned, non_blocking=True)[1] == ["transfer.upload"]
    assert launched(pinned.copy_, x * 2, non_blocking=True)[1] == ["transfer.download"]
    other = x.to("cpu", non_blocking=True)
    sw.synchronize(device)
    assert other.is_pinned()
    assert_same(pinned, values * 2)
    assert_same(other, values)
    with pytest.raises(ValueError, match=r"\.cpu\(\)"):
        x.pin_memory(device)


def test_a_copy_across_devices_respects_read_only_memory(device):
    x = sw.ones(4, device=device)
    with pytest.raises(ValueError, match="read-only"):
        sw.asarray(np.frombuffer(bytes(16), "float32")).copy_(x)
    with pytest.raises(ValueError, match="read-only"):
        x[:1].expand(4).copy_(sw.zeros(4))
    with pytest.raises(ValueError, match="broadcast"):
        x.copy_(sw.zeros(5))
    assert x.tolist() == [1] * 4


@pytest.mark.parametrize(
    "call",
    [
        lambda x, host: x + host,
        lambda x, host: host.numpy() * x,
        lambda x, host: x * host[0, 0],
        lambda x, host: sw.exp(x, out=host),
        lambda x, host: x @ host,
        lambda x, host: sw.matmul(x, x, out=host),
        lambda x, host: sw.matmul(x, x, out=host.astype(sw.float64)),
        lambda x, host: sw.concat([x, host]),
        lambda x, host: sw.stack([host, x]),
        lambda x, host: sw.full((2, 2), host, device=x.device),
        lambda x, host: x[host > 0],
        lambda x, host: x[host.astype(sw.int64)],
        lambda x, host: host[x.astype(sw.int64)],
        lambda x, host: x.masked_fill(host > 0, 2),
        lambda x, host: x.__setitem__(..., host),
        lambda x, host: x.__setitem__([0, 1], host),
        lambda x, host: x.__setitem__(host.astype(sw.int64), 5),
    ],
)
def test_mixed_devices_raise_and_change_nothing(device, call):
    x, host = sw.ones((2, 2), device=device), sw.ones((2, 2))
    with pytest.raises(ValueError, match=rf"on cpu and {device}; move them to one with \.to\(\)"):
        call(x, host)
    assert x.tolist() == host.tolist() == [[1, 1], [1, 1]]


def test_numpy_is_told_to_ask_for_the_move(device):
    x = sw.ones(2, device=device)
    for convert in (sw.Tensor.numpy, np.asarray):
        with pytest.raises(TypeError, match=r"call \.cpu\(\) first"):
            convert(x)


def test_lists_and_indices_have_no_device_of_their_own(device):
    x = sw.asarray([1.0, 2.0], device=device)
    assert sw.add(x, [1, 2]).tolist() == [2, 4]
    assert x[[1]].tolist() == x[np.array([False, True])].tolist() == [2]


def test_a_view_that_a_gpu_could_not_read_is_refused(device):
    x = sw.zeros(12, sw.uint8, device=device)
    with pytest.raises(ValueError, match=r"not aligned.*clone"):
        x[1:9].view(sw.float32)
    assert x[4:].view(sw.float32).tolist() == [0, 0]


def test_running_out_of_memory_names_the_cure_and_harms_nothing(device):
    x = sw.arange(5, device=device)
    for greedy in (lambda: sw.empty(2**42, device=device), lambda: x.expand(2**38, 5) + 1):
        with pytest.raises(MemoryError, match=rf"{device} is out of memory.*\.cpu\(\)"):
            greedy()
    assert read(x + 1).tolist() == [1, 2, 3, 4, 5]


def test_statistics_follow_tensors_and_workspaces(device):
    sw.memory.release(device)
    before = sw.memory.stats(device).in_use_bytes
    x = sw.ones(250_000, device=device)
    view, total = x[1:], x.sum()
    del x, total
    now = sw.memory.stats(device)
    assert now.in_use_bytes == before + 1_000_000 < now.peak_bytes < now.pool_limit_bytes
    del view
    sw.memory.release(device)
    assert sw.memory.stats(device)[:2] == (before, before)
