"""Compiled shortcuts and launches repeat what Python did, and keep its guarantees."""

import gc
import inspect
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stridewise as sw
from stridewise import dispatch, shortcuts
from support.processes import run

BOUNDS = st.none() | st.integers(-7, 7) | st.sampled_from([2**63 - 1, -(2**63), 2**70, True, np.int64(1)])
ITEMS = st.integers(-6, 6) | st.sampled_from([None, ..., 2**64]) | st.builds(slice, BOUNDS, BOUNDS, BOUNDS)
SOURCES = [
    np.arange(120).reshape(4, 5, 6),
    np.arange(120).reshape(4, 5, 6).T[::-1, 1:],
    np.zeros((3, 0, 2)),
    np.array(1.0),
]


def thrice(function):
    """The first call teaches, and the others follow the lesson."""
    return [function() for _ in range(3)]


@settings(max_examples=1500)
@given(st.sampled_from(SOURCES), ITEMS | st.lists(ITEMS, max_size=5).map(tuple))
def test_any_basic_index_is_numpys(array, key):
    x = sw.asarray(array)
    try:
        expected = array[key]
    except (IndexError, ValueError, OverflowError):
        for _ in range(2):
            with pytest.raises((IndexError, ValueError)):
                x[key]
        return
    for view in thrice(lambda: x[key]):
        assert view.base is (None if np.isscalar(expected) else x) and view.shape == expected.shape
        assert np.array_equal(view.numpy(), expected)


@settings(max_examples=300)
@given(
    st.sampled_from(SOURCES),
    st.lists(ITEMS, max_size=4).map(tuple),
    st.sampled_from([7, -2.5, True, np.int8(3), np.array(9), np.array([[4]])]),
)
def test_any_basic_assignment_is_numpys(source, key, value):
    expected, x = source.copy("K"), sw.asarray(source).clone()
    try:
        expected[key] = value.item() if np.ndim(value) else value
    except (IndexError, ValueError, OverflowError):
        return
    for _ in range(4):
        x.copy_(source)
        x[key] = sw.asarray(value) if isinstance(value, np.ndarray) else value
        assert np.array_equal(x.numpy(), expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64"])
def test_a_known_call_still_refuses_an_integer_that_does_not_fit(dtype):
    x, limits = sw.zeros(2, dtype), np.iinfo(dtype)
    for value in (1, limits.max, limits.min):
        thrice(lambda value=value: x.__setitem__(0, value))
        assert thrice(lambda value=value: (x * 0 + value).tolist())[-1] == [x[0].item()] * 2 == [value] * 2
    for value in (limits.max + 1, limits.min - 1) * 2:
        with pytest.raises(OverflowError):
            x[0] = value
        with pytest.raises(OverflowError):
            x + value


def test_known_operators_keep_their_order_and_forget_with_the_plans(monkeypatch):
    x = sw.asarray([8.0])
    assert thrice(lambda: [(x - 2).item(), (2 - x).item(), x.clone().__isub__(3).item()])[-1] == [6, -6, 5]
    dispatch.forget_plans()
    monkeypatch.setattr("stridewise.ops.elementwise.expression", None)  # which a new plan needs
    with pytest.raises(TypeError):
        x - 2


def test_a_known_fact_follows_the_tensor():
    for _ in range(3):
        array = np.ones(3, "f4")
        x = sw.asarray(array)
        assert x.grad is None and x.flags.owndata and not x[:].flags.owndata
        x.grad = x * 2
        assert x.grad.tolist() == [2] * 3


@pytest.mark.parametrize("array", [*SOURCES, np.broadcast_to(np.arange(3, dtype="u1"), (2, 3))])
def test_known_bytes_are_numpys(array):
    x = sw.asarray(array)
    assert thrice(x.tobytes) == [array.tobytes()] * 3 and x.tobytes("F") == array.tobytes("F")


def test_a_compiled_method_refuses_the_wrong_number_of_arguments():
    x = sw.ones(2)
    for method in (x.__getitem__, x.__setitem__, x.__add__, x.__bool__):
        for count in {0, 3, 9} - ({0} if method == x.__bool__ else set()):
            with pytest.raises(TypeError):
                method(*[0] * count)


def test_one_lesson_serves_every_start(monkeypatch):
    x = sw.arange(100).reshape(50, 2)
    x[0:3, 1]
    monkeypatch.setattr("stridewise.ops.keys._sliced", None)  # which Python would need
    assert [x[i : i + 3, i % 2].numpy()[0] for i in range(40)] == [2 * i + i % 2 for i in range(40)]


VIEWS = {
    "index": lambda x: x[1:, 0],
    "permute": lambda x: x.permute(1, 0),
    "T": lambda x: x.T,
    "ravel": lambda x: x.ravel(),
    "flatten": lambda x: x.flatten(),
    "reshape": lambda x: x.reshape(-1, 1, 3),
    "expand": lambda x: x.expand(1, -1, -1),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_known_view_is_still_recorded_hooked_and_traced(view):
    x, seen = sw.arange(6.0).reshape(2, 3).clone(), []
    expected = thrice(lambda: view(x))[-1]
    with dispatch.hook(lambda call, proceed: seen.append(call) or proceed()):
        view(x)
    assert len(seen) == 1
    assert sw.compile(lambda y: view(y) * 2)(x).tolist() == (expected * 2).tolist()
    x.requires_grad_()
    sum(thrice(lambda: view(x).sum())).backward()
    assert x.grad.sum().item() == 3 * expected.size


def test_parameters_that_are_only_equal_share_no_lesson():
    x = sw.ones((2, 3))
    thrice(lambda: (x.permute(1, 0), x.permute((1, 0)), x.reshape(6)))
    for call in (lambda: x.permute(1.0, 0), lambda: x.permute(((1, 0),)), lambda: x.reshape(6.0)):
        with pytest.raises(TypeError):
            call()


def test_a_reshape_that_copies_does_so_every_time():
    x = sw.arange(6).reshape(2, 3).T
    for flat in thrice(lambda: x.reshape(-1)):
        assert flat.tolist() == [0, 3, 1, 4, 2, 5] and flat.base is None


def test_a_part_of_a_broadcast_is_read_only_whichever_tensor_taught_it():
    for is_writeable in (False, True, True):
        array = np.zeros(11, "int16")
        array.flags.writeable = is_writeable
        with pytest.raises(ValueError, match="read-only"):
            sw.asarray(array).expand(2, 11)[0].add_(1)


def test_wrapping_and_exporting_heed_each_arrays_own_flags():
    raw = np.zeros(48, "u1")
    for is_writeable in (True, False) * 3:
        array = np.arange(5, dtype="f8")
        array.flags.writeable = is_writeable
        x = sw.asarray(array)
        assert x.data_ptr() == x.numpy().ctypes.data == array.ctypes.data
        assert x.flags.writeable == x.numpy().flags.writeable == is_writeable
        assert not x.expand(2, 5).numpy().flags.writeable
        assert sw.asarray(raw[8:].view("f8")).data_ptr() == raw.ctypes.data + 8
        assert sw.asarray(raw[1:41].view("f8")).data_ptr() % 8 == 0
        assert sw.asarray(array.astype(">f8")).tolist() == [0, 1, 2, 3, 4]


def test_memory_lives_as_long_as_what_shares_it():
    for _ in range(3):
        array = np.ones(4)
        alive, shared = weakref.ref(array), sw.asarray(array)[1:].numpy()[1:]
        del array
        assert alive() is not None
        del shared
        assert alive() is None


def test_lessons_are_bounded():
    x, table = sw.ones(3 * shortcuts.BUCKETS), sw.ops.indexing.getitem._table
    assert all(x[:size].size == size for size in range(x.size))

    def depth(lesson):
        return 0 if lesson is None else 1 + depth(lesson[1])

    assert 0 < sum(map(depth, table)) <= 2 * shortcuts.BUCKETS + 1


def test_nothing_leaks_whether_a_call_works_or_fails():
    array, big, wrong = np.ones((4, 4), "f4"), sw.ones(40_000), sw.asarray([9])
    x, first = sw.asarray(array), sw.asarray([0])

    def churn():
        for _ in range(2000):
            sw.asarray(array)[1:, None].permute(2, 0, 1).numpy()
            x.mul_(1.0).T.reshape(-1)
            big + big
            x[1, 2] += x[0, 0] * 0 + float(x[1, 1] < 0)
            x[1] = x[1]
            x.put(first, x.flags.owndata), x.tobytes(), x.grad
            for key in (wrong, 9):
                with pytest.raises(IndexError):
                    x[key]
        gc.collect()
        watched = array, array.dtype, x, x._storage, x._layout, big._address, True, False
        return sys.getallocatedblocks(), *map(sys.getrefcount, watched)

    churn()
    assert churn() == pytest.approx(churn(), abs=100)


@pytest.mark.parametrize("size", [8, 100_000])
def test_a_known_write_still_checks_overlap_and_writeability_and_is_counted(size):
    x, other = sw.arange(size + 1), sw.arange(size)
    thrice(lambda: other.clone().add_(other))
    x[1:].add_(x[:-1])
    assert x[1:].tolist() == list(range(1, 2 * size, 2)) and x._storage.writes == 1
    x[1:].add_(x[1:])
    assert x[-1].item() == 4 * size - 2 and x._storage.writes == 2
    array = np.arange(size)
    array.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        sw.asarray(array).add_(other)


def test_a_known_ufunc_still_traps_when_numpy_is_told_to():
    x = sw.zeros(2)
    thrice(lambda: np.log(x))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        np.log(x)
    assert np.log(x).tolist() == [-np.inf] * 2


def use_another_numpy(change):
    import numpy as np

    import stridewise as sw
    from stridewise import shortcuts
    from stridewise.ops import host
    from stridewise.shortcuts import numpy_abi

    exec(change, {"np": np, "numpy_abi": numpy_abi})
    shortcuts.compile_all()
    for _ in range(3):
        array = np.arange(6).reshape(2, 3).T
        assert sw.asarray(array)[1:].numpy().ctypes.data == array[1:].ctypes.data
    print("builtin" in type(host._shared.call).__name__, "builtin" in type(host.exported.call).__name__)


@pytest.mark.parametrize(
    "change",
    [
        "",
        "numpy_abi.ABI_VERSION += 1 << 24",
        "numpy_abi.DATA += 1",
        "del np._core._multiarray_umath._ARRAY_API",
    ],
)
def test_a_numpy_with_another_abi_gets_the_python_path(change):
    assert run(use_another_numpy, change).split() == [str(not change)] * 2


def take_many_views():
    import sys

    import numpy as np

    import stridewise as sw
    from stridewise.ops import indexing

    x = sw.asarray(np.ones((4, 4)))
    for _ in range(3000):
        x[1:].T.numpy(), x[1, 2].item()
    print("llvmlite" in sys.modules)
    assert (x + x)[1, 2].item() == 2
    print(type(indexing.getitem.call).__name__)


def test_shortcuts_are_compiled_only_in_a_process_that_runs_kernels():
    assert run(take_many_views).split() == ["False", "builtin_function_or_method"]


def test_a_method_that_is_not_yet_compiled_shows_its_functions_parameters():
    class Owner:
        method = shortcuts.Shortcut("assign", lambda x, key, value: None)

    assert list(inspect.signature(Owner().method).parameters) == ["key", "value"]
