"""How long ops go without letting Python see a signal, in CPU time, which a busy machine doesn't stretch.

Operands are broadcasts, so an op can take minutes in little memory. Where a task's time grows with
an operand, that has at most 2**32 elements, as a real one might.
"""

import signal
import time
from functools import partial
from unittest import mock

import stridewise as sw
from stridewise.nn import functional as F
from stridewise.nn.functional.convolution import Convolution, conv_weight_gradient
from stridewise.ops.attention import Options, attention, attention_gradients
from stridewise_kernels.jit import loader

from .children import in_children

_TICK, _WATCHED, _HUNG = 0.01, 0.4, 3  # CPU seconds


def ones(*shape, dtype="float32"):
    return sw.ones(shape[-1] if shape[-1] <= 4096 else 1, dtype).expand(shape)


def _weight_gradient(n, channels, filters, side):
    gradient, x = ones(n, filters, side, side), ones(n, channels, side, side)
    options = Convolution((1, 1), ((1, 1), (1, 1)), (1, 1), 1)
    return conv_weight_gradient(gradient, x, (filters, channels, 3, 3), options)


def _attention_gradients(queries, keys):
    options, q, k = Options(False, 0.1, 1), ones(1, 1, queries, 64), ones(1, 1, keys, 64)
    return attention_gradients(options, q, attention(options, q, k[:, :, :9], k[:, :, :9]), q, k, k)


def _chain(x):
    for _ in range(3000):
        x = sw.tanh(x @ x)
    return x


def _attend(queries, keys):
    return F.scaled_dot_product_attention(ones(1, 1, queries, 64), *[ones(1, 1, keys, 64)] * 2)


# Each takes a length, which is 2**20 at full scale.
CASES = {
    "matmul": lambda n: ones(4096, 4 * n) @ ones(4 * n, 4096),
    "matmul, deep": lambda n: ones(64, n << 6) @ ones(n << 6, 64),
    "matmul, a dot": lambda n: ones(n << 18) @ ones(n << 18),
    "matmul, by a vector": lambda n: ones(64, n << 12) @ ones(n << 12),
    "matmul, a vector by": lambda n: ones(n << 8) @ ones(n << 8, 4096),
    "matmul, integers": lambda n: ones(512, n, dtype="int64") @ ones(n, 512, dtype="int64"),
    "matmul, batched": lambda n: ones(64, 64, 16 * n) @ ones(64, 16 * n, 64),
    "fill": lambda n: sw.ones(n << 10),
    "sum": lambda n: ones(n << 20).sum(),
    "sum of columns": lambda n: ones(n << 10, 4096).sum(0),
    "argmax": lambda n: ones(n << 20).argmax(),
    "complex product": lambda n: ones(n << 20, dtype="complex64").prod(),
    "scan of one line": lambda n: ones(n << 10, dtype="float16").cumprod(0),
    "scan of a few columns": lambda n: ones(n << 8, 3, dtype="float16").cumprod(0),
    "softmax of one line": lambda n: ones(n << 10, dtype="float16").softmax(0),
    "softmax of a few columns": lambda n: ones(n << 8, 3, dtype="float16").softmax(0),
    "layer norm of one line": lambda n: F.layer_norm(ones(n << 10, dtype="float16"), [n << 10]),
    "fused sum": lambda n: sw.compile(lambda x: sw.exp(x).sum())(ones(n << 18)),
    "fused rows": lambda n: sw.compile(lambda x: sw.exp(x - x.max(1, keepdims=True)).sum(1))(
        ones(64, n << 12)
    ),
    "fused pairs": lambda n: sw.compile(lambda x: abs(x[:, None] - x).sum(2))(ones(4096, n)),
    "compiled chain": lambda n: sw.compile(_chain)(sw.ones((n >> 11, n >> 11))),
    "conv": lambda n: F.conv2d(ones(1, 2048, 128, n >> 8), ones(512, 2048, 3, 3)),
    "conv, wide filter": lambda n: F.conv2d(ones(1, 64, 512, n >> 10), ones(64, 64, 63, 63)),
    "conv, one long line": lambda n: F.conv1d(ones(1, 1, 64 * n), ones(1, 1, 1 << 15)),
    "conv, depthwise": lambda n: F.conv2d(ones(1, 4, 4096, n >> 8), ones(4, 1, 63, 63), groups=4),
    "conv, weight gradient": lambda n: _weight_gradient(n >> 4, 64, 64, 64),
    "conv, weight gradient of one image": lambda n: _weight_gradient(1, 64, 4, n >> 6),
    "pool": lambda n: F.max_pool2d(ones(1, 1, 8192, n >> 7), 101, 1),
    "attention": lambda n: _attend(n >> 2, n >> 2),
    "attention, many keys": lambda n: _attend(64, 4 * n),
    "attention, one query": lambda n: _attend(1, 32 * n),
    "attention, gradients": lambda n: _attention_gradients(n >> 3, n >> 3),
}


def check(length, patience, case):
    gaps, last = [0.0], time.process_time()

    def tick(*_):
        nonlocal last
        signal.setitimer(signal.ITIMER_VIRTUAL, _HUNG + patience)  # whose signal ends the process
        gaps.append(time.process_time() - last)
        last += gaps[-1]
        if sum(gaps[1:]) > _WATCHED:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.raise_signal(signal.SIGINT)

    def load(*kernel, load=loader._load):
        """A compile may finish first, so the watch starts afresh after each."""
        nonlocal last
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        address = load(*kernel)
        gaps[:], last = [max(gaps)], time.process_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, _HUNG + patience)
        signal.setitimer(signal.ITIMER_PROF, _TICK, _TICK)
        return address

    sw.set_num_threads(1)  # a slice is as long for each of several threads
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGPROF, tick)
    outcome = "finished"
    try:
        with mock.patch.object(loader, "_load", load):
            case(length)
        signal.setitimer(signal.ITIMER_PROF, 0)
    except KeyboardInterrupt:
        outcome = "interrupted"
    assert max(gaps) <= patience, f"deaf for {max(gaps):.2f} s"
    assert int(sw.ones(100_000).sum()) == 100_000
    return f"{outcome}, and deaf for at most {max(gaps):.2f} s"


def run(scale, patience, only):
    return in_children(partial(check, int(scale * 2**20), patience), CASES, only)
