"""Each case runs under a rising cap on address space. It gives the right answer, or else a MemoryError."""

import importlib
import os
import pkgutil
import resource
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import stridewise as sw
from stridewise import dispatch
from stridewise.nn import functional as F
from stridewise_bench.children.workloads import resident_bytes
from stridewise_kernels import cpu
from support.arrays import small
from support.onnx_models import FILES, parsed, sample
from support.pytorch_samples import SAMPLES, calls_of

from .children import in_children

_LEAST_ROOM, _MOST_ROOM = 1 << 20, 400 << 20


def _images(x):
    return x.reshape(2, 256, 32, -1)


def _gradient(x, _):
    weight = x.reshape(-1)[: 256 * 256 * 9].reshape(256, 256, 3, 3).detach().requires_grad_()
    F.max_pool2d(F.conv2d(_images(x), weight, padding=1), 2).sum().backward()
    return weight.grad


def _attention(x, _):
    q = x.reshape(-1, 8, 64, 64).detach().requires_grad_()
    F.scaled_dot_product_attention(q, q, q).sum().backward()
    return q.grad


def _overlapping_write(x, _):
    y = x.clone()
    y += y.T
    return y


@sw.compile
def _compiled(x):
    return sw.sort((x - x.max(axis=0)).T[:, :64] @ x[:64] + x, axis=1)


def _large_onnx(x, folder):
    if not (path := folder / "large.onnx").exists():
        from onnx.numpy_helper import from_array

        model = parsed("g (float[n, 1024] x) => (float[n, 1024] y) { y = MatMul(x, w) }")
        model.graph.initializer.append(from_array(x.numpy(), "w"))
        path.write_bytes(model.SerializeToString())
    return sw.load_model(path)(x[:64])


def _saved(suffix, x, folder):
    if not (path := folder / f"x{suffix}").exists():
        sw.save(path, {"x": x})
    return sw.load(path)["x"] + 1


# Each takes a square tensor that must come to no harm, and a folder.
CASES = {
    "eager": lambda x, _: sw.concat([x + x.T, x.cumsum(0), x[:, :64] @ x[:64]]).softmax(0),
    "small tensors": lambda x, _: sw.stack([row * 2 for row in sw.unstack(x)]),
    "masks and indices": lambda x, _: x.reshape(-1)[sw.nonzero(x.reshape(-1) > 0)[0]] + x[x > 0],
    "overlapping write": _overlapping_write,
    "borrowed": lambda x, _: sw.fft.rfft(sw.sort(x)),
    "compiled": lambda x, _: _compiled(x),
    "tracing": lambda x, _: sw.compile(lambda x: (x @ x[:, :64] + 1).sum() * x.exp())(x),
    "conv workspace": lambda x, _: F.conv2d(_images(x), x[:256, :256, None, None].expand(256, 256, 3, 3)),
    "conv gradient": _gradient,
    "attention gradient": _attention,
    "load large ONNX": _large_onnx,
    "load ONNX": lambda *_: sw.load_model(FILES / "cnn-dynamo.onnx")(
        sample("cnn")[0]["image"].repeat(300, 0)
    ),
    "load TorchScript": lambda *_: sw.load_model(SAMPLES / "cnn.pt")(
        calls_of("cnn.pt")[0][0][0].repeat(3000, 0)
    ),
    "load safetensors": partial(_saved, ".safetensors"),
    "load npz": partial(_saved, ".npz"),
}


def _under_a_rising_cap(steps, attempt, after_refusal):
    """The attempt's result, and a line that tells what it took."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    for refusals, room in enumerate(np.geomspace(_LEAST_ROOM, _MOST_ROOM, steps)):
        dispatch.forget_plans()
        sw.memory.release()
        resource.setrlimit(resource.RLIMIT_AS, (resident_bytes("VmSize") + int(room), limits[1]))
        try:
            result = attempt()
            assert refusals, "it needs too little to run out"
            return result, f"{refusals} MemoryErrors, then right with {room / 2**20:.0f} MiB"
        except MemoryError:
            after_refusal()
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)
    raise AssertionError("it never had enough")


def check(steps, case):
    values = small((1024, 1024))
    x = sw.asarray(values, copy=True)

    def do_small_work():
        assert float(x[0, :9].sum()) == values[0, :9].sum(), "small work can't go on"

    with tempfile.TemporaryDirectory() as name:
        attempt = partial(case, x, Path(name))
        do_small_work()
        expected = attempt().numpy().copy()
        result, outcome = _under_a_rising_cap(steps, attempt, do_small_work)
    np.testing.assert_array_equal(result.numpy(), expected)
    np.testing.assert_array_equal(x.numpy(), values)
    return outcome


def check_compiling(steps, case):
    """The same with no kernel compiled. Imports come first, since Python's importer has errors of its own."""
    for module in pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}."):
        importlib.import_module(module.name)
    with tempfile.TemporaryDirectory() as name:
        os.environ["STRIDEWISE_CACHE_DIR"] = name
        attempt = partial(case, sw.asarray(small((1024, 1024))), Path(name))
        result, outcome = _under_a_rising_cap(steps, attempt, lambda: None)
        np.testing.assert_array_equal(result.numpy(), attempt().numpy())
    return outcome


def run(steps, only):
    yield from in_children(partial(check, steps), CASES, only)
    cold = {f"compiling, {name}": CASES[name] for name in ("eager", "compiled", "conv gradient")}
    yield from in_children(partial(check_compiling, steps), cold, only)
