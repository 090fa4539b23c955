"""`put`, and small scatters, which are one native call from their third time on."""

import numpy as np
import pytest

import stridewise as sw

VIEWS = {
    "whole": lambda a: a,
    "stepped": lambda a: a[:, ::-2],
    "turned": lambda a: a.T,
    "one element": lambda a: a[1, 1, ...],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("values", [7, [5], [5, 6, 7, 8], [5, 6, 7], [[1, 2, 3], [4, 5, 6]], []], ids=str)
def test_put_is_numpys(view, values, device):
    given = values if values == 7 else sw.asarray(values, "float32", device=device)
    for mode, positions in [
        ("raise", [0, -1, 0, -1]),
        ("wrap", [40, -41, 3, 2]),
        ("clip", [[99, -3], [1, 1]]),
    ]:
        for _ in range(3):
            array = np.arange(24, dtype="float32").reshape(4, 6)
            x = sw.asarray(array.copy(), device=device)
            assert view(x).put(sw.asarray(positions, device=device), given, mode) is None
            view(array).put(positions, values, mode)
            assert x.tolist() == array.tolist()


def test_numpys_put_runs_our_kernel_and_passes_gradients(device):
    x, values = sw.zeros((2, 2), device=device), sw.ones(2, device=device, requires_grad=True)
    assert "scatter.elements" in [x.kernel for x in sw.explain(np.put, x, [3, 0, 1], values).launches]
    x.sum().backward()
    assert x.tolist() == [[1, 1], [0, 1]] and values.grad.tolist() == [2, 1]
    with pytest.raises(ValueError, match="mode must be"):
        x.put([0], 1, "round")


WRITES = {
    "rows": lambda x, i: x.__setitem__(i, 1),
    "columns": lambda x, i: x.__setitem__((slice(None), i), x[0, :3] + 1),
    "pairs": lambda x, i: x.__setitem__((i, i), 1.5),
    "put": lambda x, i: x.put(i, 1),
    "put with gaps": lambda x, i: x[:, :3].put(i, 1),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_wrong_index_writes_nothing_however_often_the_call_was_right(write, device):
    for _ in range(4):
        array, x = np.zeros((4, 5), "float32"), sw.zeros((4, 5), device=device)
        with pytest.raises(IndexError, match="index 20 is out of bounds"):
            write(x, sw.asarray([0, 1, 20], device=device))
        assert not x.any()
        write(x, sw.asarray([0, -1, 2], device=device))
        write(array, np.array([0, -1, 2]))
        assert x.tolist() == array.tolist()


def test_a_known_scatter_still_copies_what_it_overlaps_and_refuses_what_is_read_only():
    for _ in range(4):
        array = np.array([1, 2, 3, 0])
        x = sw.asarray(array)
        x[x] = x
        assert array.tolist() == [0, 1, 2, 3]
        array.flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            sw.asarray(array)[x.clone()] = x.clone()


@pytest.mark.parametrize("rows", [256, 30_001])
@pytest.mark.parametrize("columns", [[4, 0], [-1, 2, 2], [0, 1, 2, 3, 4, 1, 2, -5]], ids=len)
def test_a_few_columns_of_many_rows_are_read_and_written(rows, columns):
    array = np.arange(rows * 10, dtype="float32").reshape(rows, 10)[::-1, ::2]
    x, values = sw.asarray(array), -np.arange(rows * len(columns), dtype="float32").reshape(rows, -1)
    assert [launch.kernel for launch in sw.explain(lambda: x[:, columns]).launches] == ["gather.columns"]
    np.testing.assert_array_equal(x[:, columns].numpy(), array[:, columns])
    expected = array.copy()
    expected[:, columns] = x[:, columns] = values
    np.testing.assert_array_equal(array, expected)
    with pytest.raises(IndexError, match="out of bounds"):
        x[:, [*columns[1:], 5]]
