"""A call for each family of GPU kernel, at a size that a GPU is meant for. Each is planned, not run."""

from functools import cache
from unittest import mock

import stridewise as sw
from stridewise.nn import functional as F
from stridewise.nn.functional.convolution import Convolution, conv_weight_gradient, convolve
from stridewise.nn.functional.standardising import norm_gradients
from stridewise.ops.accumulating import index_sums
from stridewise.ops.attention import Options, attention, attention_gradients
from stridewise_kernels.cuda import probes, records
from stridewise_kernels.cuda.devices import runtime_for
from stridewise_kernels.cuda.emulator import machine
from support.gpu import blank, matmul_options, recording, replanned

M = 1 << 20


def product(dtype, side=2048, turns=(False, False), tf32=False):
    a, b = (x.T if turn else x for turn in turns for x in [blank(side, side, dtype=dtype)])
    with matmul_options(tf32=tf32):
        a @ b


def convolution(x_shape, weight_shape, dtype):
    x, weight, bias = (blank(*shape, dtype=dtype) for shape in (x_shape, weight_shape, weight_shape[:1]))
    ones = (1,) * (x.ndim - 2)
    options = Convolution(ones, ((1, 1),) * len(ones), ones, x_shape[1] // weight_shape[1])
    conv_weight_gradient(convolve(x, weight, bias, options), x, weight_shape, options)


def attend(queries, width, dtype, mask=None):
    q, k = blank(2, 8, queries, width, dtype=dtype), blank(2, 8, 512, width, dtype=dtype)
    operands = q, k, k, *([blank(queries, 512, dtype=mask)] if mask else [])
    options = Options(mask is None, 0.125, 1)
    attention_gradients(options, q, attention(options, *operands), *operands)


def linear(dtype, k=2048, n=2048):
    with matmul_options(cublas=False):
        sw.nn.functional.linear(blank(2048, k, dtype=dtype), blank(n, k, dtype=dtype), blank(n, dtype=dtype))


def norm(x, size, weight=None, bias=None):
    result = sw.nn.functional.layer_norm(x, size, weight, bias)
    norm_gradients("layer_norm", ((size,), 1e-5), result, x, 1.0 if weight is None else weight, True)


def with_wide_indices(call):
    with replanned(records, NARROW_REACH=0):
        call()


def select():
    with mock.patch.object(machine.Emulator, "read_word", return_value=5):
        blank(M)[blank(M, dtype="bool")]


def scatter():
    with mock.patch("stridewise.ops.gathering.check_range"):
        blank(4096, 128)[blank(9000, dtype="int64")] = blank(9000, 128)


def with_gradient(op, *shape, dtype="float32"):
    y = op(blank(*shape, dtype=dtype).requires_grad_())
    y.backward(sw.empty_like(y))


def class_loss():
    with mock.patch("stridewise.ops.classes.check_classes"):
        with_gradient(lambda x: F.nll_loss(x, blank(4096, dtype="int64")), 4096, 100)


WORKLOADS = {
    "add": lambda: blank(M) + blank(M),
    "add float16": lambda: blank(M, dtype="float16") + blank(M, dtype="float16"),
    "add complex128": lambda: blank(M, dtype="complex128") + blank(M, dtype="complex128"),
    "add misaligned": lambda: blank(M + 1)[1:] + blank(M),
    "add to misaligned bytes": lambda: sw.add(x := blank(M, dtype="uint8")[1:], 1, out=x),
    "signbit float16": lambda: sw.signbit(blank(M, dtype="float16")),
    "copysign float16": lambda: sw.copysign(blank(M, dtype="float16"), blank(M, dtype="float16")),
    "add tiny": lambda: blank(64) + blank(64),
    "add wide": lambda: with_wide_indices(lambda: blank(1024, 1024) + blank(1024)),
    "times a scalar": lambda: blank(M) * 0.1,
    "exp": lambda: sw.exp(blank(M)),
    "pow": lambda: blank(M) ** blank(M),
    "uint8 to float32": lambda: blank(M, dtype="uint8").astype(sw.float32),
    "row": lambda: blank(1024, 1024) + blank(1024),
    "column": lambda: blank(1024, 1024) + blank(1024, 1),
    "short rows": lambda: blank(M, 3) + blank(3),
    "flipped": lambda: blank(1024, 1024)[:, ::-1].contiguous(),
    "head permute": lambda: blank(8, 512, 12, 64).permute(0, 2, 1, 3).contiguous(),
    "concat": lambda: sw.concat([blank(512, 1024), blank(512, 1024)], 1),
    "transpose": lambda: blank(1024, 1024).T.contiguous(),
    "transpose uint8": lambda: blank(1024, 1024, dtype="uint8").T.contiguous(),
    "add a transpose": lambda: blank(1024, 1024) + blank(1024, 1024).T,
    "NHWC to NCHW": lambda: blank(8, 224, 224, 3).permute(0, 3, 1, 2).contiguous(),
    **{
        f"{op} {axis}": lambda op=op, axis=axis: getattr(sw, op)(blank(2048, 2048), axis)
        for op in ("sum", "var", "max", "argmax", "prod", "logsumexp")
        for axis in (None, 0, 1)
    },
    "sum uint8": lambda: blank(4 * M, dtype="uint8").sum(),
    "sum float64": lambda: blank(M, dtype="float64").sum(),
    "sum of short rows": lambda: blank(M, 3).sum(1),
    "sum of few columns": lambda: blank(M, 3).sum(0),
    "channel mean": lambda: blank(8, 64, 56, 56).mean((0, 2, 3)),
    "cumsum along": lambda: blank(2048, 2048).cumsum(1),
    "cumsum along odd rows": lambda: blank(2048, 2047).cumsum(1),
    "cumsum across": lambda: blank(2048, 2048).cumsum(0),
    "cumsum in chunks": lambda: blank(4 * M).cumsum(),
    "cumprod": lambda: blank(2048, 2048).cumprod(0),
    "softmax along": lambda: blank(2048, 1024).softmax(1),
    "softmax across": lambda: blank(200, 4096).softmax(0),
    "layer norm": lambda: norm(blank(2048, 1024), 1024, blank(1024), blank(1024)),
    "layer norm float16": lambda: norm(blank(2048, 1001, dtype="float16"), 1001),
    "batch norm": lambda: sw.nn.functional.batch_norm(blank(32, 64, 56, 56), None, None, training=True),
    "log_softmax across": lambda: sw.nn.functional.log_softmax(blank(200, 4096), 0),
    "softmax in passes": lambda: blank(4, M).softmax(1),
    "gather rows": lambda: sw.take(blank(4096, 128), blank(4096, dtype="int64"), 0),
    "gather elements": lambda: sw.take(blank(M), blank(M, dtype="int32")),
    "scatter": scatter,
    "select": select,
    "matrix by vector": lambda: blank(2048, 2048) @ blank(2048),
    "matmul batched": lambda: blank(4096, 8, 16) @ blank(4096, 16, 8),
    "matmul thin": lambda: blank(M, 3).T @ blank(M, 3),
    "matmul odd": lambda: product("float32", 2047),
    "matmul small tiles": lambda: product("float32", 512),
    "matmul small tiles float16": lambda: product("float16", 512),
    "matmul tf32": lambda: product("float32", tf32=True),
    **{
        f"matmul {dtype}": lambda dtype=dtype: product(dtype)
        for dtype in ("float32", "float64", "int8", "int32", "int64", "complex64", "float16", "bfloat16")
    },
    **{
        f"matmul {dtype} {turns}": lambda dtype=dtype, turns=turns: product(dtype, turns=turns)
        for dtype in ("float32", "float16")
        for turns in [(False, True), (True, False), (True, True)]
    },
    **{
        f"conv {name}": lambda shapes=shapes, dtype=dtype: convolution(*shapes, dtype=dtype)
        for name, shapes, dtype in [
            ("stem", [(8, 3, 224, 224), (64, 3, 7, 7)], "float32"),
            ("large", [(32, 128, 28, 28), (128, 128, 3, 3)], "float16"),
            ("3d", [(1, 16, 8, 32, 32), (16, 16, 3, 3, 3)], "float64"),
            ("depthwise", [(8, 96, 56, 56), (96, 1, 3, 3)], "float32"),
        ]
    },
    "linear": lambda: linear("float32"),
    "linear float16": lambda: linear("float16"),
    "linear small": lambda: linear("float32", 16, 16),
    "attention": lambda: attend(512, 64, "float32"),
    "attention float16": lambda: attend(512, 128, "float16", "bool"),
    "attention float64": lambda: attend(512, 128, "float64", "float64"),
    "attention of one query": lambda: attend(1, 32, "float32"),
    "index sums": lambda: index_sums(blank(4096, 128), blank(4096, dtype="int64"), 1000),
    "max pool": lambda: with_gradient(lambda x: F.max_pool2d(x, 3, 2, 1), 8, 64, 56, 56),
    "average pool": lambda: with_gradient(lambda x: F.avg_pool3d(x, 2), 2, 8, 16, 32, 32, dtype="float16"),
    "resize": lambda: with_gradient(lambda x: F.interpolate(x, 99, mode="bicubic"), 8, 3, 64, 64),
    "nearest uint8": lambda: F.interpolate(blank(8, 3, 64, 64, dtype="uint8"), scale_factor=2),
    "gelu and dropout": lambda: with_gradient(lambda x: F.dropout(F.gelu(x)), M),
    "class loss": class_loss,
    "probes": lambda: [probes.run_probe(runtime_for("emulator"), name) for name in probes.PROBES],
}


@cache
def launches_of(name):
    with recording(runs=False) as launches:
        WORKLOADS[name]()
    assert launches
    return launches
