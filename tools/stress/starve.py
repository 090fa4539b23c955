"""Each case runs under a rising cap on address space. It gives the right answer, or else a MemoryError."""

import resource
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import stridewise as sw
from stridewise import dispatch
from stridewise.nn import functional as F
from stridewise_bench.children.workloads import resident_bytes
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


def check(steps, case):
    values, refusals = small((1024, 1024)), 0
    x, limits = sw.asarray(values, copy=True), resource.getrlimit(resource.RLIMIT_AS)
    with tempfile.TemporaryDirectory() as name:
        attempt = partial(case, x, Path(name))
        x[0, :9].sum()
        expected = attempt().numpy().copy()  # which also compiles: LLVM aborts if it runs out of memory
        for room in np.geomspace(_LEAST_ROOM, _MOST_ROOM, steps):
            dispatch.forget_plans()
            sw.memory.release()
            resource.setrlimit(resource.RLIMIT_AS, (resident_bytes("VmSize") + int(room), limits[1]))
            try:
                result = attempt()
                break
            except MemoryError:
                refusals += 1
                assert float(x[0, :9].sum()) == values[0, :9].sum(), "small work can't go on"
            finally:
                resource.setrlimit(resource.RLIMIT_AS, limits)
        else:
            raise AssertionError("it never had enough")
    assert refusals, "it needs too little to run out"
    np.testing.assert_array_equal(result.numpy(), expected)
    np.testing.assert_array_equal(x.numpy(), values)
    return f"{refusals} MemoryErrors, then right with {room / 2**20:.0f} MiB"


def run(steps, only):
    return in_children(partial(check, steps), CASES, only)
