"""`x[i]` is what NumPy's scalars are: a copy that nothing changes."""

import pickle

import numpy as np
import pytest

import stridewise as sw
from stridewise_kernels.dtypes import BY_NAME


def swap(x):
    x[0], x[3] = x[3], x[0]
    return x[0], x[3]


def keep(x):
    best, first = x[1], next(iter(x))
    x[:2] = 0
    return best, first


def add_to_an_element(x):
    t = same = x[0]
    t += 1
    later = t
    t *= 2
    return t, same, later


def add_through_the_index(x):
    x[2] += 1
    x[x.argmax()] -= x[0]
    return (x[2],)


def keep_running_sums(x):
    total, sums = 0, []
    for value in x:
        total += abs(value) * value
        sums.append(total)
    return tuple(sums)


def write_through_an_ellipsis(x):
    view = x[1, ...]
    view += 5
    x[1] *= 2
    return (view + 0,)


def update_a_row_that_a_tensor_picked(x):
    matrix, i = x.reshape(2, 2), x[:2].argmax()
    row = matrix[i]
    i += 1
    x[0] = 7
    row += 1
    row *= matrix[1]
    return (row.sum(),)


@pytest.mark.parametrize("wrap", [lambda f: f, sw.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "program",
    [
        swap,
        keep,
        add_to_an_element,
        add_through_the_index,
        keep_running_sums,
        write_through_an_ellipsis,
        update_a_row_that_a_tensor_picked,
    ],
)
def test_a_numpy_program_gives_the_same(program, wrap, device):
    ours = wrap(program)
    for shift in range(4):  # later rounds take the shortcuts, or replay
        array = np.array([3, 1, 4, 9], "float32") + shift
        x = sw.asarray(array.copy(), device=device)
        assert [t.item() for t in ours(x)] == list(program(array))
        assert x.tolist() == array.tolist()


WRITES = {
    "add_": lambda t: t.add_(1),
    "fill_": lambda t: t.fill_(1),
    "zero_": lambda t: t.zero_(),
    "copy_": lambda t: t.copy_(sw.ones(())),
    "out": lambda t: sw.add(t, 1, out=t),
    "numpy's out": lambda t: np.add(t, 1, out=t),
    "assign": lambda t: t.__setitem__(..., 1),
    "a view": lambda t: t.reshape(-1).mul_(2),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_that_would_miss_the_tensor_names_the_cure(write, device):
    x, i = sw.ones((2, 2), device=device), sw.asarray(1, device=device)
    write(x[0, 0, ...])
    for pick in [lambda x: x[0, 0], lambda x: x[i, i], lambda x: x[i], lambda x: next(iter(x[0]))] * 3:
        with pytest.raises(ValueError, match=r"x\[i\] = \.\.\..*x\[i, \.\.\.\]"):
            write(pick(x))


def test_such_a_write_is_refused_in_a_trace():
    with pytest.raises(ValueError, match=r"x\[i\] = "):
        sw.compile(lambda x: x[0].add_(1))(sw.ones(2))


@pytest.mark.parametrize("derive", [lambda t: t, lambda t: t * 1], ids=["element", "product"])
def test_a_compiled_function_does_not_change_an_element_that_it_is_given(derive):
    @sw.compile
    def bump(t):
        t += 1
        return t

    t = derive(sw.ones(2)[0])
    assert [bump(t).item() for _ in range(3)] == [2] * 3 and t.item() == 1


@pytest.mark.parametrize("dtype", BY_NAME)
def test_every_dtype_is_copied_and_read_whole(dtype):
    values = [0, 1] if dtype == "bool" else [100, 0] if dtype[0] == "u" else [-100, 0]
    for _ in range(3):
        x = sw.asarray(np.array(values).astype(getattr(sw, dtype)))
        elements, expected = list(x), x.tolist()
        x.numpy()[:] = 1
        assert [(t.item(), type(t.item())) for t in elements] == [(v, type(v)) for v in expected]
        assert [(bool(t), complex(t)) for t in elements] == [(bool(v), complex(v)) for v in expected]
        assert not elements[0].numpy().flags.writeable and elements[0].data_ptr() % x.itemsize == 0


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"])
def test_an_element_is_an_index(dtype):
    positions = [200, 0, 200, 3] if dtype[0] == "u" else [-1, 100, -1, -128]
    counts, expected = sw.zeros(300, sw.int64), np.zeros(300, int)
    for i, position in zip(list(sw.asarray(positions, dtype)) * 2, positions * 2, strict=True):
        counts[i] += 1
        expected[position] += 1
    assert counts.tolist() == expected.tolist()
    with pytest.raises(IndexError, match="out of bounds"):
        counts[:3][i]


def test_a_row_that_an_element_picks_can_be_updated_through_the_index(device):
    x, i = sw.ones((2, 2), sw.int64, device=device), sw.asarray([1], device=device)[0]
    for _ in range(3):
        x[i] += 2
    assert x.tolist() == [[1, 1], [7, 7]]
    with pytest.raises(TypeError, match="can't store"):
        x[i] += 0.5


def test_an_unpickled_element_can_be_added_to():
    t = pickle.loads(pickle.dumps(sw.ones(2)[0], 5))
    t += 1
    assert t.item() == 2


def test_unstack_copies_elements_as_numpy_does_and_unbind_gives_views(device):
    x = sw.ones(2, device=device)
    copies, views = sw.unstack(x), x.unbind()
    views[0].add_(1)
    assert [t.item() for t in copies] == [1, 1] and x.tolist() == [2, 1]


def test_gradients_pass_through_elements_whose_tensor_is_then_written(device):
    leaf = sw.asarray([2.0, 3.0, 5.0], device=device, requires_grad=True)
    for _ in range(3):
        x, leaf.grad = leaf.clone(), None
        x[0], x[2] = x[2], x[0]
        total = x[0] * x[1]
        x[1] = 0
        total += x[2]
        total.backward()
        assert leaf.grad.tolist() == [1, 5, 3]


def test_an_element_that_becomes_a_leaf_can_be_trained_in_place(device):
    x = sw.ones(2, device=device)
    for leaf in (x[0].requires_grad_(), (x[0] * 1).requires_grad_(), sw.nn.Parameter(x[0])):
        alias = leaf
        with sw.no_grad():
            alias -= 1
        assert leaf.item() == 0 and x.tolist() == [1, 1]


@pytest.mark.parametrize("shape", [(2,), (2, 3)])
def test_what_an_index_picks_can_become_any_state_of_a_module(shape, device):
    x, index, module = sw.ones(shape, device=device), sw.asarray(1, device=device), sw.nn.Module()
    module.register_buffer("buffer", x[index])
    module.frozen = sw.nn.Parameter(x[index], requires_grad=False)
    module.trained = trained = sw.nn.Parameter(sw.zeros(shape[1:], device=device))
    trained.data, trained.grad = x[index], x[index]
    trained.sum().backward()
    sw.optim.SGD([trained], lr=1).step()
    assert (trained == -1).all() and (trained.grad == 2).all()
    module.load_state_dict(dict.fromkeys(module.state_dict(), x[0] * 5))
    assert all((state == 5).all() for state in module.state_dict().values()) and (x == 1).all()


def test_gradients_pass_through_a_row_that_is_updated_through_a_tensor_index(device):
    w, i = sw.ones((2, 2), device=device, requires_grad=True), sw.asarray(1, device=device)
    y = w * 3
    y[i] *= w[0]
    y.sum().backward()
    assert w.grad.tolist() == [[6, 6], [3, 3]]
