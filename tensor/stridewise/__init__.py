"""Stridewise: a tensor library whose kernels are written in Python with Numba."""

from math import e, inf, nan, pi
from typing import Any as _Any

from stridewise import cuda, memory
from stridewise import dtypes as _dtypes
from stridewise import interop as _interop
from stridewise.device import synchronize
from stridewise.dtypes import bool_ as bool
from stridewise.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from stridewise.ops import elementwise as _elementwise
from stridewise.ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    tril,
    triu,
    zeros,
    zeros_like,
)
from stridewise.ops.datatypes import can_cast, finfo, iinfo, isdtype, result_type
from stridewise.ops.elementwise import clip, where
from stridewise.ops.gathering import take, take_along_axis
from stridewise.ops.host import asarray, constant, from_dlpack
from stridewise.ops.indexing import unstack
from stridewise.ops.joining import concat, roll, stack, tile
from stridewise.ops.lines import cumulative_prod, cumulative_sum, softmax
from stridewise.ops.masks import nonzero
from stridewise.ops.matmul import matmul
from stridewise.ops.reductions import all_ as all
from stridewise.ops.reductions import any_ as any
from stridewise.ops.reductions import (
    argmax,
    argmin,
    count_nonzero,
    logsumexp,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from stridewise.ops.shapes import astype, reshape
from stridewise.ops.views import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    flip,
    matrix_transpose,
    moveaxis,
    permute_dims,
    squeeze,
)
from stridewise.reports import explain, profile
from stridewise.tape.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from stridewise.tensor import Tensor
from stridewise_kernels.cpu.thread_count import get_num_threads, set_num_threads

__version__ = "0.1.0"
__array_api_version__ = "2025.12"
newaxis = None

globals().update(_elementwise.FUNCTIONS)

_LAZY = {
    **{
        name: name for name in ("autograd", "data", "fft", "lab", "linalg", "models", "nn", "optim", "random")
    },
    "autocast": "autograd.precision",
    **dict.fromkeys(["load_checkpoint", "save_checkpoint"], "checkpoints"),
    "GradScaler": "optim.scaling",
    "compile": "compiler.function",
    "load_model": "models.loading",
    "__array_namespace_info__": "inspection",
    "manual_seed": "random",
    "einsum": "ops.einsum.contraction",
    **dict.fromkeys(["tensordot", "vecdot"], "ops.einsum.products"),
    **dict.fromkeys(["diff", "repeat"], "ops.sequences"),
    **dict.fromkeys(["argsort", "isin", "searchsorted", "sort"], "ops.sorting"),
    **dict.fromkeys(["unique_all", "unique_counts", "unique_inverse", "unique_values"], "ops.sets"),
    "save": "interop.files",
    "load": "interop.files",
    "elementwise": "custom.ops",
    "reduction": "custom.reductions",
    "CompileError": "custom.errors",
}
# NumPy's functions of these names take more arguments, which its programs often pass.
_LENIENT = {"argsort", "clip", "diff", "einsum", "eye", "linspace", "meshgrid", "repeat", "round", "sort"}
_LENIENT |= {"divide", "std", "take", "tile", "var", "where"}
_from_numpy: set[str] = set()

globals().update({name: _interop.lenient(globals()[name], name) for name in _LENIENT - _LAZY.keys()})


def __getattr__(name: str) -> _Any:
    """These need imports that a program may never use. Any other name may be NumPy's."""
    if name == "bfloat16":
        return _dtypes.dtype_of(_dtypes.element_of(name))
    if name in _LAZY:
        from importlib import import_module

        module = import_module(f"stridewise.{_LAZY[name]}")
        found = module if _LAZY[name] == name else getattr(module, name)
    else:
        found = _interop.numpy_attribute("", name)
        _from_numpy.add(name)
    return globals().setdefault(name, _interop.lenient(found, name) if name in _LENIENT else found)


def __dir__() -> list[str]:
    return sorted({*globals(), "bfloat16", *_LAZY} - _from_numpy)
