"""The array API standard's linear algebra. Most decompositions are NumPy's or CuPy's; the rest is ours."""

from typing import Any

from numpy.linalg import LinAlgError

from stridewise import interop
from stridewise.linalg.crossing import cross
from stridewise.linalg.decompositions import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from stridewise.linalg.matrices import diagonal, matrix_power, matrix_rank, outer, pinv, trace
from stridewise.linalg.norms import matrix_norm, vector_norm
from stridewise.ops.einsum.products import tensordot, vecdot
from stridewise.ops.matmul import matmul
from stridewise.ops.views import matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

# NumPy's take more arguments, such as `compute_uv=` and `rcond=`.
globals().update(
    {
        name: interop.lenient(globals()[name], f"linalg.{name}")
        for name in ("eigh", "eigvalsh", "matrix_rank", "pinv", "qr", "svd")
    }
)


def __getattr__(name: str) -> Any:
    """NumPy's other names, such as `norm`."""
    return interop.numpy_attribute("linalg", name)
