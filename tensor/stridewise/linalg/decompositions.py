"""Decompositions and solvers, by NumPy or CuPy. Integers become floats, and half types compute in float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from stridewise.dispatch import Plan, Primitive, as_tensor
from stridewise.dtypes import as_float, promote
from stridewise.layout import Layout, common_shape
from stridewise.linalg import batches, lapack
from stridewise.ops import creation, views
from stridewise.ops.borrowed import USUAL_FIX, Work, borrowed, borrowed_plan, cast
from stridewise_kernels.dtypes import complex64, complex128, float32, float64

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_LAPACK_ELEMENTS = float32, float64, complex64, complex128
_IF_SINGULAR = "use pinv() for a matrix that has no inverse"


class Eig(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def as_matrices(x: Any, op: str, is_square: bool = False) -> Tensor:
    x = as_tensor(x)
    shape = x._layout.shape
    if len(shape) < 2:
        raise LinAlgError(f"{op}: shape {x.shape} holds no matrix; add an axis with x[None], or reshape")
    if is_square and shape[-1] != shape[-2]:
        raise LinAlgError(f"{op}: the last two axes of shape {x.shape} must have the same size")
    return x


def _in_floats(primitive: Primitive, parameters: Any, *operands: Tensor) -> Any:
    element = operands[0]._layout.element
    if element in _LAPACK_ELEMENTS and element is operands[-1]._layout.element:
        return (
            primitive.unary(parameters, *operands) if len(operands) == 1 else primitive(parameters, *operands)
        )
    element = as_float(promote([x._layout.element for x in operands]))
    found = primitive(parameters, *[cast(x, element.arithmetic) for x in operands])
    if not element.is_half:
        return found

    def narrowed(x: Tensor) -> Tensor:
        return cast(x, element) if x._layout.element.kind == "f" else x

    return tuple(map(narrowed, found)) if isinstance(found, tuple) else narrowed(found)


def _work(
    ufunc: str,
    compute: Callable[..., Any],
    inputs: Sequence[Layout],
    results: lapack.Results,
    fix: str = USUAL_FIX,
) -> Work:
    """`ufunc` names the one of NumPy's that does what `compute` does."""
    return Work(compute, results, fix, on_host=lapack.by_ufunc(ufunc, partial(compute, np), inputs, results))


def _plan(op: str, work: Work, inputs: Sequence[Layout]) -> Plan:
    return batches.kernel_plan(op, work, inputs) or borrowed_plan(op, work, inputs)


def _of_square(op: str, results: Callable[[Layout], Any], fix: str = USUAL_FIX) -> Callable[[Any], Any]:
    """The libraries' function of this name, which takes nothing but square matrices."""
    ufunc = f"{op}_lo" if op in ("cholesky", "eigh", "eigvalsh") else op

    def rule(_: None, x: Layout) -> Plan:
        return _plan(op, _work(ufunc, lambda xp, a: getattr(xp.linalg, op)(a), [x], results(x), fix), [x])

    primitive = Primitive(op, rule)
    return lambda x: _in_floats(primitive, None, as_matrices(x, op, is_square=True))


def _eigenpairs(x: Layout) -> list[Any]:
    element = promote([x.element], "c")
    return [(x.shape[:-1], element), (x.shape, element)]


_cholesky = _of_square(
    "cholesky", lambda x: [(x.shape, x.element)], "add a little to the diagonal, or use eigh()"
)
_inv = _of_square("inv", lambda x: [(x.shape, x.element)], _IF_SINGULAR)
_det = _of_square("det", lambda x: [(x.shape[:-2], x.element)])
_slogdet = _of_square("slogdet", lambda x: [(x.shape[:-2], x.element), (x.shape[:-2], x.element.real)])
_eig = _of_square("eig", _eigenpairs)
_eigvals = _of_square("eigvals", lambda x: _eigenpairs(x)[:1])
_eigh = _of_square("eigh", lambda x: [(x.shape[:-1], x.element.real), (x.shape, x.element)])
_eigvalsh = _of_square("eigvalsh", lambda x: [(x.shape[:-1], x.element.real)])


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower triangle L with `L @ conj(L).mT == x`, or with `upper` its conjugate transpose."""
    return _cholesky(as_matrices(x, "cholesky", is_square=True).mT).mT if upper else _cholesky(x)


def inv(x: Any, /) -> Tensor:
    """The inverse of each matrix."""
    return _inv(x)


def det(x: Any, /) -> Tensor:
    """The determinant of each matrix."""
    return _det(x)


def slogdet(x: Any, /) -> Slogdet:
    """The sign of each determinant and the logarithm of its magnitude, which does not overflow."""
    return Slogdet(*_slogdet(x))


def eig(x: Any, /) -> Eig:
    """The eigenvalues, and the eigenvectors as columns. Both are always complex."""
    return Eig(*_eig(x))


def eigvals(x: Any, /) -> Tensor:
    """The eigenvalues of `eig` alone."""
    return _eigvals(x)


def eigh(x: Any, /) -> Eig:
    """Ascending eigenvalues and their vectors, of Hermitian matrices given by their lower triangles."""
    return Eig(*_eigh(x))


def eigvalsh(x: Any, /) -> Tensor:
    """The eigenvalues of `eigh` alone."""
    return _eigvalsh(x)


def _qr_rule(mode: str, x: Layout) -> Plan:
    *batch, m, n = x.shape
    k = m if mode == "complete" else min(m, n)
    results = [((*batch, m, k), x.element), ((*batch, k, n), x.element)]
    work = Work(lambda xp, a: xp.linalg.qr(a, mode), results, on_host=lapack.qr(mode, x, results))
    return _plan("qr", work, [x])


_qr = Primitive("qr", _qr_rule)


def qr(x: Any, /, *, mode: str = "reduced") -> QR:
    """Orthonormal columns Q and an upper triangle R with `Q @ R == x`. "complete" makes Q square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}")
    return QR(*_in_floats(_qr, mode, as_matrices(x, "qr")))


def svd_work(is_full: bool | None, x: Layout) -> Work:
    """`is_full` is None for the values alone."""
    *batch, m, n = x.shape
    k = min(m, n)
    values = (*batch, k), x.element.real
    if is_full is None:
        return _work("svd", lambda xp, a: xp.linalg.svd(a, compute_uv=False), [x], [values])
    u, vh = ((*batch, m, m if is_full else k), x.element), ((*batch, n if is_full else k, n), x.element)
    ufunc = "svd_f" if is_full else "svd_s"
    return _work(ufunc, lambda xp, a: xp.linalg.svd(a, full_matrices=is_full), [x], [u, values, vh])


_svd = borrowed("svd")(svd_work)


def svd(x: Any, /, *, full_matrices: bool = True) -> SVD:
    """The singular values S in descending order, with the left vectors U and the right ones Vh."""
    return SVD(*_in_floats(_svd, bool(full_matrices), as_matrices(x, "svd")))


def svdvals(x: Any, /) -> Tensor:
    """The singular values in descending order."""
    return _in_floats(_svd, None, as_matrices(x, "svdvals"))


def _solve_rule(_: None, a: Layout, b: Layout) -> Plan:
    batch = common_shape([a.shape[:-2], b.shape[:-2]], "solve")

    def compute(xp: Any, *arrays: Any) -> Any:
        if a.shape[:-2] == b.shape[:-2]:
            return xp.linalg.solve(*arrays)
        return xp.linalg.solve(*[xp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in arrays])

    results = [((*batch, *b.shape[-2:]), a.element)]
    return _plan("solve", _work("solve", compute, [a, b], results, _IF_SINGULAR), [a, b])


_solve = Primitive("solve", _solve_rule)


def solve(x1: Any, x2: Any, /) -> Tensor:
    """The y with `x1 @ y == x2`. A 1-D `x2` is one vector, and batch axes broadcast."""
    a, b = creation.as_tensors(x1, x2)
    rows = as_matrices(a, "solve", is_square=True).shape[-1]
    if b.shape[-2:][:1] != (rows,):
        raise ValueError(
            f"solve: shape {a.shape} needs a right side of shape ({rows},) or (..., {rows}, k), not "
            f"{b.shape}; for a batch of vectors pass x2[..., None]"
        )
    if b.ndim == 1:
        return views.squeeze(_in_floats(_solve, None, a, views.expand_dims(b, -1)), -1)
    return _in_floats(_solve, None, a, b)
