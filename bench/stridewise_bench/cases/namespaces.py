"""The `xp` that a plain function gets from each contender: the array API's names, `erf` and `contiguous`."""

import importlib
import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from stridewise_bench.libraries import Library


def _extended(module: Any, **additions: Any) -> Any:
    return SimpleNamespace(**{**vars(module), **additions})


NUMPY_NAMESPACE = _extended(np, erf=np.vectorize(math.erf), contiguous=np.ascontiguousarray)


def namespace_of(library: Library) -> Any:
    module = library.module
    if module.__name__ == "jax":
        erf = importlib.import_module("jax.scipy.special").erf
        return _extended(module.numpy, erf=erf, contiguous=lambda x: x)  # its results are always in C order
    if module.__name__ == "torch":
        # Its other functions already take `axis` and `keepdims`.
        return _extended(
            module,
            max=module.amax,
            min=module.amin,
            contiguous=lambda x: x.contiguous(),
            permute_dims=module.permute,
            astype=lambda x, dtype: x.to(dtype),
        )
    return _extended(module, contiguous=lambda x: x.contiguous())
