"""cuBLAS as a variant of matmul, for large float products whose matrices it can take as they lie."""

from __future__ import annotations

import ctypes
import threading
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from stridewise_kernels.cuda.matmul import options
from stridewise_kernels.dtypes import bfloat16, float16, float32, float64
from stridewise_kernels.plan.axes import Axis, size_of
from stridewise_kernels.plan.matmul import A, B, C, Matmul, refuse_epilogue
from stridewise_kernels.registry import Run

_DATA_TYPES = {float32: 0, float64: 1, float16: 2, bfloat16: 14}  # cudaDataType
_FLOAT32_PARTIAL_SUMS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
_LEAST_SIDE, _LEAST_MULTIPLICATIONS = 64, 1 << 24
_INT_LIMIT = 1 << 31
_NO_ROOM = (1, 3)  # CUBLAS_STATUS_NOT_INITIALIZED and _ALLOC_FAILED: a full GPU gives either for a new handle


@cache
def _library() -> Any:
    try:
        # Only this form makes CuPy find and load the shared library first.
        from cupy_backends.cuda.libs import cublas
    except ImportError:
        return None
    return cublas


class _Handles(threading.local):
    """A handle serves one thread and one device. CuPy's own would carry the modes that its users set."""

    def __init__(self) -> None:
        self.by_device: dict[str, Any] = {}


_handles = _Handles()


def _handle_for(device: Any) -> int:
    if device.name not in _handles.by_device:
        library = _library()
        handle = device.making_room("start cuBLAS", library.create, library.CUBLASError, _NO_ROOM)
        library.setMathMode(handle, _FLOAT32_PARTIAL_SUMS)
        _handles.by_device[device.name] = import_module("cupy.cuda.device").Handle(handle, library.destroy)
    return int(_handles.by_device[device.name].handle)


class _Matrix(NamedTuple):
    """In elements. cuBLAS reads columns, so to it a matrix of ours is its own transpose."""

    is_by_columns: bool
    leading: int
    batch_stride: int


def _matrix(plan: Matmul, operand: int, rows: Axis, columns: Axis) -> _Matrix | None:
    size, batch = plan.dtypes[operand].size, plan.batch[0].strides[operand] if plan.batch else 0
    for is_by_columns, (slow, fast) in enumerate([(rows, columns), (columns, rows)]):
        leading = slow.strides[operand] // size
        if fast.strides[operand] == size and fast.size <= leading < _INT_LIMIT and batch >= 0:
            return _Matrix(bool(is_by_columns), leading, batch // size)
    return None


def _matrices(plan: Matmul) -> list[Any]:
    return [
        _matrix(plan, C, plan.m, plan.n),
        _matrix(plan, A, plan.m, plan.k),
        _matrix(plan, B, plan.k, plan.n),
    ]


def applies(plan: Matmul) -> str | None:
    sizes = [axis.size for axis in (plan.m, plan.n, plan.k)]
    is_large = min(sizes) >= _LEAST_SIDE and plan.multiplications >= _LEAST_MULTIPLICATIONS
    is_plain = len(set(plan.dtypes)) == 1 and plan.dtypes[C] in _DATA_TYPES and len(plan.batch) <= 1
    if not (
        options.current.cublas and is_large and is_plain and max(*sizes, size_of(plan.batch)) < _INT_LIMIT
    ):
        return None
    matrices = _matrices(plan)
    if not all(matrices) or matrices[C].is_by_columns or _library() is None:
        return None
    return "a large plain float product goes to cuBLAS, which no kernel of ours has been measured to match"


def prepare(device: Any, plan: Matmul) -> Run:
    """Computes Cᵀ = Bᵀ @ Aᵀ, which is how cuBLAS sees C = A @ B. CuPy gives it the current stream."""
    refuse_epilogue(plan)
    library, dtype, (c, a, b) = _library(), plan.dtypes[C], _matrices(plan)
    kind, factors = _DATA_TYPES[dtype], ((ctypes.c_double if dtype is float64 else ctypes.c_float) * 2)(1, 0)
    compute = library.CUBLAS_COMPUTE_64F if dtype is float64 else library.CUBLAS_COMPUTE_32F
    if dtype is float32 and options.current.tf32:
        compute = library.CUBLAS_COMPUTE_32F_FAST_TF32
    turns = [library.CUBLAS_OP_T if x.is_by_columns else library.CUBLAS_OP_N for x in (b, a)]

    def multiply(c_address: int, a_address: int, b_address: int) -> int:
        one = ctypes.addressof(factors)
        library.gemmStridedBatchedEx(
            *(_handle_for(device), *turns, plan.n.size, plan.m.size, plan.k.size, one),
            *(b_address, kind, b.leading, b.batch_stride),
            *(a_address, kind, a.leading, a.batch_stride),
            *(one + ctypes.sizeof(factors) // 2, c_address, kind, c.leading, c.batch_stride),
            *(size_of(plan.batch), compute, library.CUBLAS_GEMM_DEFAULT),
        )
        return 0

    return lambda *addresses: device.call(multiply, *addresses)
