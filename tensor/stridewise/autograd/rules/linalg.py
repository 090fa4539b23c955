"""Gradients of the solvers and decompositions, for real matrices."""

from __future__ import annotations

from typing import Any

import stridewise as sw
from stridewise.tape.graph import Parts
from stridewise.tape.table import Site, define, joint


def _onto_lower(symmetric: Any) -> Any:
    """These ops read only the lower triangle, each element of which stands for its mirror image too."""
    return sw.tril(symmetric) + sw.tril(symmetric.mT, -1)


def _det(g: Any, x: Any) -> Any:
    """The cofactors, by singular values, since a singular matrix has them too."""
    u, s, vh = sw.linalg.svd(x)
    others = sw.where(sw.eye(s.shape[-1], dtype=sw.bool, device=s.device), 1, s[..., None, :]).prod(-1)
    return (u * ((g * sw.linalg.det(u) * sw.linalg.det(vh))[..., None] * others)[..., None, :]) @ vh


def _cholesky(g: Any, out: Any) -> Any:
    inner, inverse = out.mT @ sw.tril(g), sw.linalg.inv(out)
    return _onto_lower(inverse.mT @ ((sw.tril(inner) + sw.tril(inner, -1)) / 2) @ inverse)


def _eigvalsh(g: Any, x: Any) -> Any:
    vectors = sw.linalg.eigh(x).eigenvectors
    return _onto_lower((vectors * g[..., None, :]) @ vectors.mT)


define("inv", "x", x=lambda g, out: -(out.mT @ g @ out.mT))
define(
    "cross",
    "a b",
    a=lambda g, call, b: sw.linalg.cross(b, g, axis=call.parameters),
    b=lambda g, call, a: sw.linalg.cross(g, a, axis=call.parameters),
)
define("det", "x", x=_det)
define("cholesky", "x", x=_cholesky)
define("eigvalsh", "x", x=_eigvalsh)


@joint("solve", "a b")
def _solve(g: Any, call: Site, a: Any, out: Any) -> list[Any]:
    right = sw.linalg.solve(a.mT, g)
    return [-(right @ out.mT) if call.needs[0] else None, right]


@joint("slogdet", "x", "sign logarithm", all_results=True)
def _slogdet(parts: Parts, x: Any) -> list[Any]:
    g = parts.gradients.get(1)
    return [None if g is None else g[..., None, None] * sw.linalg.inv(x).mT]


@joint("svd", "x", all_results=True)
def _singular_values(g: Any, x: Any) -> list[Any]:
    if isinstance(g, Parts):
        if g.gradients.keys() != {1}:
            raise NotImplementedError("backward: only the values of svd have a gradient; detach the vectors")
        g = g.gradients[1]
    u, _, vh = sw.linalg.svd(x, full_matrices=False)
    return [(u * g[..., None, :]) @ vh]
