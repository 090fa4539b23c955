"""Initial values for parameters. Each function fills a tensor in place, unrecorded, and returns it."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from stridewise import random
from stridewise.ops import creation
from stridewise.ops.host import asarray
from stridewise.tensor import Tensor

_GAINS = {
    **dict.fromkeys(["linear", "sigmoid"], 1.0),
    **{f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)},
    **{"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75},
}


def _fill(tensor: Tensor, values: Any) -> Tensor:
    tensor.detach().copy_(values)
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value."""
    return _fill(tensor, val)


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return _fill(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return _fill(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, not shape {tensor.shape}")
    return _fill(tensor, creation.eye(tensor.shape[0], tensor.shape[1], device=tensor.device))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform between `a` and `b`."""
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Normal."""
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """Normal, but only between `a` and `b`."""
    source, normal = generator or random, NormalDist(mean, std)
    low, high = normal.cdf(a), normal.cdf(b)
    if not low < high:
        raise ValueError(f"trunc_normal_: a normal of mean {mean} and std {std} never falls in [{a}, {b}]")
    values = source.normal(mean, std, tensor.size, dtype="float64").numpy()
    # Inverting the distribution function is slow in Python, so it only replaces the draws that fell outside.
    outside = np.flatnonzero((values < a) | (values > b))
    chances = source.uniform(low, high, len(outside), dtype="float64").numpy().clip(1e-300, 1 - 2**-53)
    values[outside] = np.clip(list(map(normal.inv_cdf, chances.tolist())), a, b)
    return _fill(tensor, asarray(values.reshape(tensor.shape)))


def orthogonal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, with all axes but the first as one."""
    rows, columns = tensor.shape[0], fans(tensor)[0]
    size = max(rows, columns), min(rows, columns)
    q, r = np.linalg.qr((generator or random).standard_normal(size, "float64").numpy())
    q *= gain * np.sign(np.diag(r))
    return _fill(tensor, asarray((q.T if rows < columns else q).reshape(tensor.shape)))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through an activation. `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: {nonlinearity!r} is not one of leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def fans(tensor: Tensor) -> tuple[int, int]:
    """How many inputs feed each output of a weight, and how many outputs each input feeds."""
    if tensor.ndim < 2:
        raise ValueError(f"a weight needs at least two axes to have a fan, but the shape is {tensor.shape}")
    taps = math.prod(tensor.shape[2:])
    return tensor.shape[1] * taps, tensor.shape[0] * taps


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(fans(tensor)), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"the mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fans(tensor)[mode == "fan_out"], 1))


def _uniform_with(tensor: Tensor, std: float, generator: Any) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform, with a variance of gain² * 2 / (fan_in + fan_out)."""
    return _uniform_with(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Normal, with a variance of gain² * 2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Uniform, with a variance of gain² / fan."""
    return _uniform_with(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Normal, with a variance of gain² / fan."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)
