"""Crossing between tensors and Python: asarray, numpy, numbers, repr and pickling."""

import array
import copy
import gc
import operator
import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from support.arrays import DTYPES, assert_same, extremes, small
from support.strategies import operands


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=15)
@given(data=st.data())
def test_asarray_and_numpy_share_memory_in_any_layout(dtype, data):
    values = data.draw(operands(dtype, "cpu")).array
    x = sw.asarray(values, copy=False)
    assert_same(x, values)
    assert x.data_ptr() == x.numpy().ctypes.data == np.asarray(x).ctypes.data == values.ctypes.data


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (True, "bool"),
        (range(3), "int64"),
        ([[1, 2.5]], "float32"),
        ([], "float32"),
        ((1j, 2), "complex64"),
        (np.float64(0.1), "float64"),
        ([np.zeros(2), np.ones(2)], "float64"),
        ([[0.5], np.array([0.1])], "float64"),
        ([np.float32(1), 0.5], "float32"),
        ([np.float16(1)], "float16"),
        ([-1, 2**63], "float64"),
        (array.array("h", [1, 2]), "int16"),
    ],
    ids=repr,
)
def test_python_floats_become_float32_and_arrays_keep_their_dtype(device, data, dtype):
    assert_same(sw.asarray(data, device=device), np.array(data, dtype))


def test_a_given_dtype_keeps_every_digit(device):
    assert sw.asarray([0.1], sw.float64, device=device).item() == 0.1
    assert sw.asarray([2**64 - 1], sw.uint64, device=device).item() == 2**64 - 1


def test_asarray_obeys_copy():
    values = np.ones(3, "float32")
    x = sw.asarray(values)
    assert sw.asarray(x) is x
    for source in (values, x):
        assert sw.asarray(source, copy=True).data_ptr() != x.data_ptr()
    for source, dtype in [([1.0], None), (values, sw.float64), (values.astype(">f4"), None)]:
        with pytest.raises(ValueError, match="copy=False"):
            sw.asarray(source, dtype, copy=False)
    assert not np.shares_memory(np.array(x), values)


def test_big_endian_data_and_fields_of_records_are_converted():
    values = small((5,))
    assert_same(sw.asarray(values.astype(">f4")) + 0, values)
    records = np.zeros(5, [("flag", "uint8"), ("real", "float32"), ("complex", "complex64")])
    records["real"] = records["complex"] = values
    assert_same(sw.asarray(records["real"]) + 0, values)
    assert_same(sw.asarray(records["complex"]).real, values)


@pytest.mark.parametrize(
    "data",
    ["text", None, [1, None], 2**64, np.zeros(1, "datetime64[s]"), np.zeros(1, "i4,i4"), np.ma.array([1])],
    ids=repr,
)
def test_data_that_is_not_plain_numbers_is_refused(data):
    with pytest.raises(TypeError, match="asarray"):
        sw.asarray(data)


def test_a_tensor_and_what_it_exports_keep_the_array_alive_and_no_longer():
    values = np.arange(5.0)
    alive = weakref.ref(values)
    exported = sw.asarray(values)[1:].numpy()[1:]
    del values
    gc.collect()
    assert alive() is not None and exported.tolist() == [2, 3, 4]
    del exported
    assert alive() is None


@pytest.mark.parametrize("size", [10, 1_000_000])
@pytest.mark.parametrize(
    "export",
    [lambda a: a[::2], memoryview, np.from_dlpack, sw.asarray],
    ids=["slice", "buffer", "dlpack", "tensor"],
)
def test_exported_memory_is_not_reused_while_anything_refers_to_it(size, export):
    exported = export(sw.ones(size).numpy())
    gc.collect()
    others = [sw.zeros(size) for _ in range(4)]
    assert np.asarray(exported).all() and not others[0].any()


def test_read_only_data_stays_read_only_through_views_and_exports():
    x = sw.asarray(np.frombuffer(bytes(16), "float32"))
    for view in (x, x[1:], x.view(sw.int32), sw.ones(2).expand(2, 2)):
        with pytest.raises(ValueError, match="read-only"):
            view.numpy()[...] = 1
        with pytest.raises(ValueError, match="read-only"):
            view.fill_(1)
    assert x.clone().fill_(1).tolist() == [1] * 4


@pytest.mark.parametrize("dtype", DTYPES)
def test_item_and_tolist_give_python_numbers(device, dtype):
    values = extremes(dtype)
    x = sw.asarray(values, device=device)
    assert repr([element.item() for element in x]) == repr(x.tolist()) == repr(values.tolist())


def test_a_tensor_of_one_element_converts_to_a_number(device):
    x = sw.asarray(2.5, device=device)
    assert (float(x), int(x), complex(x), bool(x), f"{x:.2f}") == (2.5, 2, 2.5, True, "2.50")
    assert "abc"[sw.asarray(1, device=device)] == "b"
    pair = sw.ones(2, device=device)
    for convert, argument, error in [
        (bool, pair, ValueError),
        (float, pair, TypeError),
        (sw.Tensor.item, pair, ValueError),
        (operator.index, x, TypeError),
        (iter, x, TypeError),
        (hash, x, TypeError),
    ]:
        with pytest.raises(error):
            convert(argument)


def test_repr_shows_values_and_dtype_and_abridges():
    assert repr(sw.asarray([[1, 2], [3, 4]])) == "Tensor([[1, 2],\n        [3, 4]], dtype=int64)"
    assert str(sw.asarray(0.5)) == "Tensor(0.5, dtype=float32)"
    assert repr(sw.asarray([0.1, 2], sw.bfloat16)) == "Tensor([0.1, 2], dtype=bfloat16)"
    assert repr(sw.empty((0, 3))) == "Tensor([], shape=(0, 3), dtype=float32)"
    assert (
        repr(sw.asarray(1).expand(2**40)) == f"Tensor([1, 1, 1, ..., 1, 1, 1], shape=({2**40},), dtype=int64)"
    )


@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_pickles_hold_the_values_and_share_nothing(device, dtype, duplicate):
    values = small((3, 4), dtype)
    x = sw.asarray(values, device=device, copy=True)[::-1, ::2]
    other = duplicate(x)
    assert_same(other, values[::-1, ::2])
    other.fill_(50)
    assert_same(x, values[::-1, ::2])


def test_asarray_checks_each_array_of_a_familiar_layout():
    memory = np.zeros(20, np.uint8)
    aligned, misaligned, fixed = memory[:16].view("f4"), memory[1:17].view("f4"), np.zeros(4, "f4")
    fixed.flags.writeable = False
    for _ in range(2):
        assert np.shares_memory(sw.asarray(aligned).numpy(), memory)
        assert not np.shares_memory(sw.asarray(misaligned).numpy(), memory)
        assert not np.shares_memory(sw.asarray(aligned, copy=True).numpy(), memory)
        assert not sw.asarray(fixed).numpy().flags.writeable


def test_a_pickle_with_gaps_keeps_its_memory_order():
    values = small((3, 4, 5))[:, :, :4].transpose(2, 0, 1)
    restored = pickle.loads(pickle.dumps(sw.asarray(values), 5))
    assert_same(restored, values)
    assert restored.stride() == (1, 16, 4)
