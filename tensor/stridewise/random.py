"""Random tensors from NumPy's generators. A seed gives one result on any device and any number of threads.

Integers and float64 draws are NumPy's own for that seed. Narrower uniform and normal ones are our kernel's.
"""

from __future__ import annotations

import copy
import operator
import threading
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise.base import TensorBase
from stridewise.device import Device
from stridewise.dispatch import as_tensor, effect
from stridewise.layout import Layout, as_shape, common_shape
from stridewise.ops import counters, creation, distributions, draws, elementwise, gathering, host
from stridewise_kernels.dtypes import int64

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_add, _multiply = elementwise.FUNCTIONS["add"], elementwise.FUNCTIONS["multiply"]
_NUMBERS = float, int
# A compiled function repeats this at each replay, among its draws. So those look their generator up late.
_in_turn = effect("seed", operator.call)


def _float_layout(op: str, size: Any, dtype: Any, device: Device | None) -> Layout:
    out = creation.new_layout(op, () if size is None else size, dtype, device)
    if out.element.kind != "f":
        raise TypeError(f"{op}: {out.element} is not a real float dtype; use `integers` for whole numbers")
    return out


def _size_for(op: str, size: Any, *parameters: Any) -> Any:
    return common_shape([np.shape(x) for x in parameters], op) if size is None else size


def _has_negative(x: Any) -> bool:
    return bool(((as_tensor(x) if isinstance(x, TensorBase) else np.asarray(x)) < 0).any())


def _has_axes(x: Any) -> bool:
    return bool(x._layout.shape if isinstance(x, TensorBase) else np.ndim(x))


def _unpacked(sizes: tuple[Any, ...]) -> Any:
    return sizes[0] if len(sizes) == 1 else sizes


class Generator:
    """A stream of random tensors. Floats are float32 by default, and no `size` means no axes."""

    def __init__(self, seed: Any = None) -> None:
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        """Restart the stream from a seed, or from the system's entropy."""
        _in_turn(None, partial(self._restart, seed))

    def _restart(self, seed: Any) -> None:
        self._numpy = np.random.default_rng(seed)

    def state_dict(self) -> dict[str, Any]:
        """Where the stream stands, for a checkpoint."""
        return dict(self._numpy.bit_generator.state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        self._numpy.bit_generator.state = state

    def random(self, size: Any = None, dtype: Any = None, *, device: Device | None = None) -> Tensor:
        """Uniform in [0, 1)."""
        return draws.floats("uniform", _float_layout("random", size, dtype, device), self, 0.0, 1.0)

    def standard_normal(self, size: Any = None, dtype: Any = None, *, device: Device | None = None) -> Tensor:
        """Normal with mean 0 and standard deviation 1."""
        return draws.floats("normal", _float_layout("normal", size, dtype, device), self, 0.0, 1.0)

    def uniform(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        size: Any = None,
        *,
        dtype: Any = None,
        device: Device | None = None,
    ) -> Tensor:
        """Uniform between `low` and `high`."""
        if isinstance(low, _NUMBERS) and isinstance(high, _NUMBERS):
            out = _float_layout("uniform", size, dtype, device)
            return draws.floats("uniform", out, self, low + 0.0, high + 0.0)
        x = self.random(_size_for("uniform", size, low, high), dtype, device=device)
        low, high = elementwise.as_operand(low, [x]), elementwise.as_operand(high, [x])
        return _add(_multiply(x, high - low, out=x), low, out=x)

    def normal(
        self,
        loc: Any = 0.0,
        scale: Any = 1.0,
        size: Any = None,
        *,
        dtype: Any = None,
        device: Device | None = None,
    ) -> Tensor:
        """Normal with mean `loc` and standard deviation `scale`."""
        if isinstance(loc, _NUMBERS) and isinstance(scale, _NUMBERS) and scale >= 0:
            out = _float_layout("normal", size, dtype, device)
            return draws.floats("normal", out, self, loc + 0.0, scale + 0.0)
        if isinstance(loc, tuple) and size is None:
            raise TypeError(f"normal: the first argument is the mean; for a shape, pass size={loc}")
        if _has_negative(scale):
            raise ValueError(f"normal: the scale can't be negative, but is {scale}")
        x = self.standard_normal(_size_for("normal", size, loc, scale), dtype, device=device)
        return _add(_multiply(x, scale, out=x), loc, out=x)

    def integers(
        self,
        low: int,
        high: int | None = None,
        size: Any = None,
        dtype: Any = None,
        endpoint: bool = False,
        *,
        device: Device | None = None,
    ) -> Tensor:
        """Uniform from `low` up to but not including `high`; with one bound, from 0 up to that."""
        out = creation.new_layout("integers", () if size is None else size, dtype, device, int64)
        if out.element.kind not in "biu":
            raise TypeError(f"integers: {out.element} is not an integer dtype; use `uniform` for floats")
        if high is None:
            low, high = 0, low
        return draws.integers(out, self, operator.index(low), operator.index(high) + bool(endpoint))

    randint = integers

    def permutation(self, x: Any, *, device: Device | None = None) -> Tensor:
        """The integers below `x` in random order, or a tensor's first axis shuffled."""
        if type(x) is int or not _has_axes(x):
            return draws.permutation(creation.new_layout("permutation", x, None, device, int64), self)
        x = host.asarray(x, device=device)
        return gathering.take(x, self.permutation(len(x), device=x._layout.device), 0)

    def shuffle(self, x: Any) -> None:
        """Put the first axis of a tensor, or a list, in random order, in place."""
        if isinstance(x, TensorBase):
            if not x._layout.shape:
                raise TypeError("shuffle: a tensor with no axes has nothing to put in order")
            as_tensor(x).copy_(self.permutation(x))
        else:
            x[:] = [
                copy.copy(x[i]) if isinstance(x, np.ndarray) else x[i]
                for i in self.permutation(len(x)).tolist()
            ]

    def choice(
        self, a: Any, size: Any = None, replace: bool = True, p: Any = None, *, device: Device | None = None
    ) -> Any:
        """Picks from the integers below `a`, or along its first axis, with the probabilities `p` if given."""
        is_count = not _has_axes(a)
        device = a._layout.device if isinstance(a, TensorBase) and device is None else device
        out = creation.new_layout("choice", () if size is None else size, None, device, int64)
        count = operator.index(a) if is_count else len(a)
        if replace and p is None and count > 0:
            picks = draws.integers(out, self, 0, count)
        else:
            weights = None if p is None else distributions.probabilities(p)
            picks = draws.whole("choice", out, lambda: self._numpy.choice(count, out.shape, replace, weights))
        if is_count:
            return picks
        if not isinstance(a, TensorBase) and np.asarray(a).dtype.kind in "OUS":
            return np.asarray(a)[picks.cpu().numpy()]
        return gathering.take(host.asarray(a, device=device), picks, 0)

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        """NumPy's other distributions, such as `poisson`, with its arguments, `dtype` and `device`."""
        if name not in distributions.PARAMETERS:
            raise AttributeError(f"stridewise.random has no {name!r}")

        def distribution(
            *args: Any, dtype: Any = None, device: Device | None = None, **kwargs: Any
        ) -> Tensor:
            size, each, default, draw = distributions.described(name, args, kwargs)
            out = creation.new_layout(name, (*as_shape(size, name), *each), dtype, device, default)
            return draws.whole(name, out, lambda: draw(self._numpy))

        return distribution

    def rand(
        self, *size: Any, dtype: Any = None, device: Device | None = None, requires_grad: bool = False
    ) -> Tensor:
        """`random`, with the sizes as arguments."""
        return self.random(_unpacked(size), dtype, device=device).requires_grad_(requires_grad)

    def randn(
        self, *size: Any, dtype: Any = None, device: Device | None = None, requires_grad: bool = False
    ) -> Tensor:
        """`standard_normal`, with the sizes as arguments."""
        return self.standard_normal(_unpacked(size), dtype, device=device).requires_grad_(requires_grad)


def _overwrite(x: Tensor, name: str, generator: Generator | None, a: Any, b: Any) -> Tensor:
    """`x.uniform_(a, b)` or `x.normal_(a, b)`."""
    stream = _shared if generator is None else generator
    is_simple = type(a) in _NUMBERS and type(b) in _NUMBERS and (b >= 0.0 or name == "uniform")
    if is_simple and isinstance(stream, Generator) and draws.refill(name, x, stream, a + 0.0, b + 0.0):
        return x
    if x._layout.element.kind != "f":
        raise TypeError(f"{name}_: the tensor must be a real float, not {x._layout.element}")
    return x.copy_(getattr(stream, name)(a, b, x.shape, dtype=x.dtype))


def default_rng(seed: Any = None) -> Generator:
    """A generator of its own, apart from the one behind this module's functions."""
    return seed if isinstance(seed, Generator) else Generator(seed)


def seed(seed: Any = None) -> None:
    """Restart this module's functions and dropout's masks from a seed, or from the system's entropy."""
    _shared.seed(seed)
    _in_turn(None, lambda: counters.restart(int(copy.deepcopy(_shared._numpy).integers(-(2**63), 2**63))))


class _PrivateStream(threading.local):
    """While `key` is set, this thread draws from a stream that its repr seeds, made at the first draw."""

    key: tuple[Any, ...] | None = None
    generator: np.random.Generator | None = None


class _SharedGenerator(Generator):
    """Behind this module's functions. A data loader gives each sample a private stream in its place."""

    @property
    def _numpy(self) -> np.random.Generator:
        if _private.key is None:
            return self._common
        if _private.generator is None:
            digest = blake2b(repr(_private.key).encode(), digest_size=16).digest()
            _private.generator = np.random.default_rng(np.frombuffer(digest, "<u4"))
        return _private.generator

    @_numpy.setter
    def _numpy(self, generator: np.random.Generator) -> None:
        if _private.key is None:
            self._common = generator
        else:
            _private.generator = generator


_private = _PrivateStream()
_shared = _SharedGenerator()
get_state, set_state = counters.get_state, counters.set_state
random, rand, uniform = _shared.random, _shared.rand, _shared.uniform
standard_normal, randn, normal = _shared.standard_normal, _shared.randn, _shared.normal
integers = randint = _shared.integers
permutation, shuffle, choice = _shared.permutation, _shared.shuffle, _shared.choice
manual_seed = seed
_OLD_NAMES = {"RandomState": Generator, "random_sample": random, "ranf": random, "sample": random}


def __getattr__(name: str) -> Any:
    """NumPy's other distributions, and its older names."""
    if name in ("MT19937", "PCG64", "Philox", "SFC64", "SeedSequence"):  # each may be given as a seed
        return getattr(np.random, name)
    return _OLD_NAMES.get(name) or _shared.__getattr__(name)
