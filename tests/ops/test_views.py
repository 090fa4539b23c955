"""Views share memory, run no kernel, and describe themselves in elements."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import stridewise as sw
from support.arrays import TRANSPOSED, assert_same, guarded, launched, small
from support.strategies import axes_of, operands, shapes

VIEWS = {
    "T": (lambda x: x.T, np.transpose),
    "mT": (lambda x: x.mT, np.matrix_transpose),
    "permute": (lambda x: x.permute(2, 0, -2), lambda a: a.transpose(2, 0, 1)),
    "permute_dims": (lambda x: sw.permute_dims(x, (1, 2, 0)), lambda a: a.transpose(1, 2, 0)),
    "transpose of two axes": (lambda x: x.transpose(0, -1), lambda a: a.swapaxes(0, -1)),
    "transpose by a tuple": (lambda x: x.transpose((1, 2, 0)), lambda a: a.transpose(1, 2, 0)),
    "transpose by a list": (lambda x: x.transpose(1, 2, 0), lambda a: a.transpose(1, 2, 0)),
    "moveaxis": (lambda x: sw.moveaxis(x, (0, 1), (-1, 0)), lambda a: np.moveaxis(a, (0, 1), (-1, 0))),
    "squeeze": (lambda x: x.squeeze(), np.squeeze),
    "unsqueeze": (lambda x: x.unsqueeze(-2), lambda a: np.expand_dims(a, -2)),
    "expand_dims": (lambda x: sw.expand_dims(x, (0, 4)).squeeze(0), lambda a: a[..., None]),
    "expand": (lambda x: x.expand(2, -1, -1, -1), lambda a: np.broadcast_to(a, (2, *a.shape))),
    "narrow": (
        lambda x: x.narrow(1, x.shape[1] // 2, x.shape[1] // 2),
        lambda a: a[:, a.shape[1] // 2 :][:, : a.shape[1] // 2],
    ),
    "diagonal": (lambda x: x.diagonal(1, 2, 0), lambda a: a.diagonal(1, 2, 0)),
    "lower diagonal": (lambda x: x.diagonal(-2), lambda a: a.diagonal(-2)),
    "real": (lambda x: x.real, np.real),
    "imag": (lambda x: x.imag, np.imag),
    "view as a dtype": (lambda x: x.view(sw.int64), lambda a: a.view("int64")),
}


@pytest.mark.parametrize("name", VIEWS)
@settings(max_examples=25)
@given(data=st.data())
def test_a_view_of_any_layout_matches_numpy_and_runs_no_kernel(device, name, data):
    x, (ours, numpys) = data.draw(operands("complex64", device, data.draw(shapes(3, 3)))), VIEWS[name]
    view, kernels = launched(ours, x.tensor)
    assert_same(view, numpys(x.array))
    assert not kernels and view.base is x.tensor.base


@given(data=st.data())
def test_flip_reverses_any_axes(device, data):
    x = data.draw(operands("int16", device))
    axis = data.draw(axes_of(x.array.ndim))
    assert_same(sw.flip(x.tensor, axis), np.flip(x.array, axis))


@given(data=st.data())
def test_unfold_gives_sliding_windows(device, data):
    x = data.draw(operands("int16", device, data.draw(shapes(2, 2))))
    size, step = data.draw(st.integers(0, x.array.shape[1])), data.draw(st.integers(1, 4))
    assert_same(x.tensor.unfold(1, size, step), sliding_window_view(x.array, size, 1)[:, ::step])


@settings(max_examples=200)
@given(data=st.data())
def test_reshape_copies_exactly_when_numpy_must_and_view_never_does(device, data):
    x = data.draw(operands("float32", device))
    shape = [size for old in x.array.shape for size in ((2, 2) if old == 4 else (old,))]
    shape = data.draw(st.just(shape) | st.permutations(shape))
    at = data.draw(st.integers(0, len(shape)))
    shape[at : at + 2] = [int(np.prod(shape[at : at + 2]))]
    result, kernels = launched(x.tensor.reshape, shape)
    assert_same(result, x.array.reshape(shape))
    if not x.array.size or np.may_share_memory(x.array, x.array.reshape(shape)):
        assert not kernels
        assert x.tensor.view(*shape).data_ptr() == x.tensor.data_ptr()
    else:
        assert len(kernels) == 1
        with pytest.raises(ValueError, match=r"not evenly spaced.*\.reshape\(\)"):
            x.tensor.view(shape)


def test_reshape_infers_one_size_and_copies_on_request(device):
    x = sw.zeros((2, 3, 4), device=device)
    assert x.reshape(4, -1).shape == x.view((-1, 6)).shape == (4, 6)
    assert (x.flatten().shape, x.flatten(1).shape, x.flatten(0, 1).shape) == ((24,), (2, 12), (6, 4))
    assert x[0, 0, 0].flatten().shape == (1,)
    assert sw.reshape(x, -1, copy=True).base is None
    assert sw.reshape(x[:0], (0, 5), copy=True).shape == (0, 5)


def test_a_tensor_describes_its_layout_in_elements(device):
    base = sw.zeros((4, 6), sw.int16, device=device)
    x = base[1:, ::-2]
    assert (x.shape, x.ndim, x.size, x.nbytes, x.itemsize, len(x)) == ((3, 3), 2, 9, 18, 2, 3)
    assert (x.stride(), x.stride(-1), x.storage_offset()) == ((6, -2), -2, 11)
    assert x.data_ptr() == base.data_ptr() + 22
    assert x.device == device
    assert not x.is_contiguous() and base[1:2].T.is_contiguous()


def test_a_view_knows_its_base_and_writes_through_to_it(device):
    base = sw.zeros((2, 3), device=device)
    view = base.T[1:].unsqueeze(0)
    assert base.base is None and view.base is base and view.clone().base is None
    view.fill_(1)
    assert base.tolist() == [[0, 1, 1]] * 2


def test_clone_keeps_memory_order_and_contiguous_copies_only_if_it_must(device):
    x = guarded((3, 4), "float32", device, TRANSPOSED).tensor
    assert x.clone().stride() == (1, 3)
    assert x.copy().stride() == x.contiguous().stride() == (4, 1)
    dense = x.T
    assert dense.contiguous() is dense


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_a_view_as_a_dtype_of_another_size_rescales_the_last_axis(device, dtype):
    values = small((3, 4))
    assert_same(sw.asarray(values, device=device)[::2].view(dtype), values[::2].view(dtype))


def test_iteration_and_unstack_give_views(device):
    x = sw.arange(6, device=device).reshape(2, 3)
    assert [row.tolist() for row in x] == [[0, 1, 2], [3, 4, 5]]
    assert [column.data_ptr() - x.data_ptr() for column in sw.unstack(x, axis=1)] == [0, 8, 16]
    assert 4 in x and 6 not in x


def test_tensors_and_shapes_broadcast_together(device):
    a, b = sw.broadcast_arrays(sw.ones((2, 1), device=device), sw.ones(3, device=device))
    assert a.shape == b.shape == sw.broadcast_shapes((2, 1), (3,)) == (2, 3)
    assert (a.stride(), b.stride()) == ((1, 0), (0, 1))


def test_the_storage_offset_counts_from_the_lowest_address():
    x = sw.asarray(np.zeros((3, 4), "f4")[::-1])
    views = x, x[2], x[1, 2:], x.view(sw.uint8), x.clone().T
    assert [view.storage_offset() for view in views] == [8, 0, 6, 32, 0]
