"""The shapes and dtypes of the distributions that NumPy's generator draws for us as they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.device import CPU
from stridewise.dtypes import Element
from stridewise.ops import host
from stridewise_kernels.dtypes import float32, int64
from stridewise_kernels.plan.axes import Shape

# Each one's parameters, which come before `size`.
_FLOATS = {
    "beta": "a b",
    "chisquare": "df",
    "dirichlet": "alpha",
    "exponential": "scale",
    "f": "dfnum dfden",
    "gamma": "shape scale",
    "gumbel": "loc scale",
    "laplace": "loc scale",
    "logistic": "loc scale",
    "lognormal": "mean sigma",
    "multivariate_normal": "mean cov",
    "pareto": "a",
    "power": "a",
    "rayleigh": "scale",
    "standard_cauchy": "",
    "standard_exponential": "",
    "standard_gamma": "shape",
    "standard_t": "df",
    "triangular": "left mode right",
    "vonmises": "mu kappa",
    "wald": "mean scale",
    "weibull": "a",
}
_COUNTS = {
    "binomial": "n p",
    "geometric": "p",
    "hypergeometric": "ngood nbad nsample",
    "multinomial": "n pvals",
    "negative_binomial": "n p",
    "poisson": "lam",
    "zipf": "a",
}
PARAMETERS = {name: names.split() for name, names in (_FLOATS | _COUNTS).items()}
# Where a draw is a vector, the parameter that is as long.
_VECTORS = {"dirichlet": "alpha", "multinomial": "pvals", "multivariate_normal": "mean"}


def probabilities(p: Any) -> np.ndarray[Any, Any]:
    """NumPy wants a sum of 1 in float64's precision, which narrower floats miss by their rounding."""
    given = np.asarray(host.asarray(p, device=CPU) if isinstance(p, TensorBase) else p)
    wide = given.astype(np.float64)
    total = wide.sum(-1, keepdims=True)
    is_rounded = given.itemsize < 8 and (abs(total - 1) < 1e-3).all()
    return wide / total if is_rounded else wide


def described(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Shape, Element, Callable[[np.random.Generator], Any]]:
    """A call's size, the shape of one draw, the default dtype, and the function that draws."""
    names = [*PARAMETERS[name], "size"]
    if len(args) > len(names) or not kwargs.keys() <= set(names[len(args) :]):
        raise TypeError(f"{name}: the arguments are {', '.join(names)}, dtype and device, once each")
    given = dict(zip(names, args, strict=False)) | kwargs
    size = given.pop("size", None)
    values: dict[str, Any] = {
        key: probabilities(x) if key == "pvals" else np.array(x) for key, x in given.items()
    }
    if size is None and name in _VECTORS:
        size = np.shape(values.get("n", 0))
    elif size is None:
        size = np.broadcast_shapes(*[x.shape for x in values.values()])
    each = np.shape(values.get(_VECTORS.get(name, ""), 0))[-1:]
    element = int64 if name in _COUNTS else float32
    return size, each, element, lambda generator: getattr(generator, name)(**values, size=size)
