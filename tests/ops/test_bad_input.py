"""Bad input raises NumPy's kind of error, which names the problem, before any byte is written."""

import numpy as np
import pytest
from numpy.exceptions import AxisError

import stridewise as sw
from support.arrays import guarded

# Each call takes a 3 x 4 float32 tensor.
CALLS = [
    (lambda x: x + x.T, ValueError, r"add: shapes \(3, 4\) and \(4, 3\) don't broadcast"),
    (lambda x: x.add_(1, 2), TypeError, "add_: expected one operand, not 2"),
    (lambda x: x.exp_(1), TypeError, "exp_: expected no operand, not 1"),
    (lambda x: x[0].add_(x), ValueError, r"add: shape \(3, 4\) doesn't broadcast to \(4,\)"),
    (lambda x: sw.add(x, x, out=np.zeros((3, 4))), TypeError, "out must be a Tensor"),
    (lambda x: x.add_(1j), TypeError, "can't store a complex64"),
    (lambda x: x.fill_(1j), TypeError, "can't store a complex"),
    (lambda x: x.fill_(10**400), OverflowError, "too large"),
    (lambda x: x.fill_("1"), TypeError, "expected numbers"),
    (lambda x: x.copy_(x.T), ValueError, "doesn't broadcast"),
    (lambda x: x @ x, ValueError, r"matmul: shapes \(3, 4\) and \(3, 4\) don't align"),
    (lambda x: x @ 2, ValueError, "each need an axis"),
    (lambda x: x.view(3, 2, 2) @ x[:2].view(2, 2, 2), ValueError, "batch axes"),
    (lambda x: sw.matmul(x, x.T, out=x), ValueError, r"out has shape \(3, 4\)"),
    (lambda x: sw.matmul(x, x.T, out=x.view(sw.int32)[:, :3]), TypeError, "can't store a float32"),
    (lambda x: sw.matmul(x, x.T, out=x[0, :3].expand(3, 3)), ValueError, "read-only"),
    (lambda x: x.unfold(1, 2, 1).fill_(0), ValueError, "read-only"),
    (lambda x: x.sum(2), AxisError, "sum: axis 2 is out of bounds"),
    (lambda x: x.sum((0, -2)), ValueError, "repeated"),
    (lambda x: x.sum(1.0), TypeError, "expected an integer"),
    (lambda x: x.softmax(-3), AxisError, "softmax"),
    (lambda x: x.cumsum(2), AxisError, "cumulative_sum"),
    (lambda x: x.stride(2), AxisError, "stride"),
    (lambda x: x.view(5, -1), ValueError, "12 elements"),
    (lambda x: x.view(-1, -1), ValueError, "one -1"),
    (lambda x: x.view(-3, -4), ValueError, "negative"),
    (lambda x: x.view(2**62 + 3, 4), ValueError, "12 elements"),
    (lambda x: x.T.view(12), ValueError, r"Call \.reshape"),
    (lambda x: x.T.view(sw.float64), ValueError, "contiguous last axis"),
    (lambda x: x[0, 0].view(sw.uint8), ValueError, "contiguous last axis"),
    (lambda x: x.permute(0), ValueError, "each of the 2 axes"),
    (lambda x: x.permute(1, 1), ValueError, "repeated"),
    (lambda x: x.squeeze(0), ValueError, "size 1"),
    (lambda x: x.unsqueeze(3), AxisError, "expand_dims"),
    (lambda x: x.expand(6, 4), ValueError, "doesn't broadcast"),
    (lambda x: x.expand(2**62, 3, 4), ValueError, "too big"),
    (lambda x: x.narrow(1, 2, 3), IndexError, "don't fit"),
    (lambda x: x.unfold(0, 4, 1), ValueError, "no windows"),
    (lambda x: x.unfold(0, 1, 0), ValueError, "no windows"),
    (lambda x: x.flatten(1, 0), ValueError, "comes after"),
    (lambda x: x[0].tril(), ValueError, "two axes"),
    (lambda x: sw.concat([x, x.T]), ValueError, "differ only along axis 0"),
    (lambda x: sw.concat([]), ValueError, "at least one"),
    (lambda x: sw.stack([x, x.T]), ValueError, "must be the same"),
    (lambda x: sw.roll(x, (1, 2, 3), (0, 1)), ValueError, "one shift"),
    (lambda x: sw.tile(x, (2**40, 2**40)), ValueError, "too big"),
    (lambda x: x.take([12]), IndexError, "index 12 is out of bounds"),
    (lambda x: x[:0].take([0], 0), IndexError, "with size 0"),
    (lambda x: x.take(x > 0), IndexError, "must be integers, not bool"),
    (lambda x: x.masked_fill(x, 0), TypeError, "must be bool"),
    (lambda x: x[0].masked_fill(x[0] > 0, x), ValueError, "doesn't broadcast"),
    (lambda x: x[0, 0].nonzero(), ValueError, "no axes"),
    (lambda x: x.astype("float128"), TypeError, "not supported"),
    (lambda x: x.to("tpu"), ValueError, "unknown device"),
    (lambda x: sw.zeros(-1), ValueError, "negative size"),
    (lambda x: sw.zeros(2.0), TypeError, "expected an integer"),
    (lambda x: sw.zeros((2**32, 2**32)), ValueError, "too big"),
    (lambda x: sw.zeros((0, 2**64)), ValueError, "too big"),
    (lambda x: sw.zeros((1,) * 65), ValueError, "at most 64 axes"),
    (lambda x: sw.empty(2**60, device=x.device), MemoryError, "can't allocate"),
    (lambda x: sw.empty(2**63 - 1, sw.uint8, device=x.device), MemoryError, "can't allocate"),
    (lambda x: sw.arange(0, 1, 0), ZeroDivisionError, "step"),
    (lambda x: sw.arange(np.inf), ValueError, "arange"),
    (lambda x: sw.arange(300, dtype=sw.uint8), OverflowError, "uint8"),
    (lambda x: sw.linspace(0, 1, -1), ValueError, "negative"),
    (lambda x: sw.set_num_threads(0), ValueError, "out of range"),
    (lambda x: sw.Tensor([1]), TypeError, "sw.asarray"),
]

KEYS = [
    (3, "index 3 is out of bounds for axis 0 with size 3"),
    ((0, -5), "index -5 is out of bounds for axis 1 with size 4"),
    (2**70, "out of bounds"),
    ((0, 0, 0), "too many indices"),
    ((..., ...), "more than one ellipsis"),
    (1.0, "an index must be"),
    ("a", "an index must be"),
    ([0.5], "must be integers"),
    ([2**70], "integers that fit 64 bits"),
    ([0, 1, 3], "index 3 is out of bounds"),
    (([0, 1], [0, -5]), "index -5 is out of bounds for axis 1"),
    ((0, [4]), "index 4 is out of bounds for axis 1"),
    ((None, [3]), "index 3 is out of bounds for axis 0"),
    (([3], slice(0)), "index 3 is out of bounds"),
    (([0, 1], [0, 1, 2]), "don't broadcast"),
    ([True, False], "doesn't match"),
]


@pytest.mark.parametrize(("call", "error", "message"), CALLS, ids=[row[2] for row in CALLS])
def test_a_bad_call_is_refused_and_changes_nothing(device, call, error, message):
    x = guarded((3, 4), "float32", device)
    with pytest.raises(error, match=message):
        call(x.tensor)
    x.check()


@pytest.mark.parametrize(("key", "message"), KEYS, ids=[repr(key) for key, _ in KEYS])
def test_a_bad_key_is_refused_and_changes_nothing(device, key, message):
    x = guarded((3, 4), "float32", device)
    with pytest.raises(IndexError, match=message):
        x.tensor[key]
    with pytest.raises(IndexError, match=message):
        x.tensor[key] = 50
    x.check()


def test_one_bad_index_at_the_end_of_many_stops_every_write(device):
    x, index = guarded((1000,), "float32", device), sw.arange(300_000, device=device) % 1000
    index[-1] = 1000
    with pytest.raises(IndexError, match="index 1000"):
        x.tensor[index] = 50
    x.check()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.copy_(x),
        lambda x: x.__setitem__(0, x[0]),
        lambda x: x.__setitem__([0], 1),
        lambda x: x.__setitem__(x == 0, 1),
        lambda x: x[:0].fill_(1),
        lambda x: sw.matmul(x, x, out=x),
        lambda x: sw.matmul(x[:, :0], x[:0], out=x),
    ],
)
def test_every_kind_of_write_refuses_read_only_data(write):
    data = bytes(16)
    with pytest.raises(ValueError, match="read-only"):
        write(sw.asarray(np.frombuffer(data, "float32").reshape(2, 2)))
    assert not any(data)
