"""Random tensors, drawn on the host by NumPy's generators, so that a seed gives one result on any device."""

from __future__ import annotations

import copy
import operator
import threading
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from typing import TYPE_CHECKING, Any

import numpy as np

from stridewise import runners
from stridewise.base import TensorBase
from stridewise.device import CPU, Device
from stridewise.dispatch import Bound, Plan, Primitive, as_tensor, effect
from stridewise.dtypes import dtype_of
from stridewise.layout import Layout, as_shape, common_shape, strided
from stridewise.ops import counters, creation, distributions, elementwise, gathering, host, transfers
from stridewise_kernels.dtypes import float16, int64

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_add, _multiply = elementwise.FUNCTIONS["add"], elementwise.FUNCTIONS["multiply"]
_PIECE = 1 << 16  # elements drawn at a time where NumPy has no `out=` for the draw


def _draw_rule(parameters: tuple[str, Layout], _: type) -> Plan:
    out = parameters[1]
    if out.device != CPU:
        on_host = parameters[0], strided(out.shape, out.strides, out.element, CPU)
        return Plan(out, lambda: Bound(lambda fill: transfers.mirrored(_draw(on_host, fill), out.device)))

    def bind() -> Bound:
        allocate = runners.allocator(out)

        def run(fill: Callable[[np.ndarray[Any, Any]], object]) -> Tensor:
            result = allocate()
            fill(host.exported.call(result))
            return result

        return Bound(run)

    return Plan(out, bind)


_draw = Primitive("random", _draw_rule)
# A compiled function repeats this at each replay, among its draws. So those look their generator up late.
_in_turn = effect("seed", operator.call)


def _draw_in_pieces(name: str, out: Layout, draw: Callable[[int], object]) -> Tensor:
    """`draw` gives as many values as it is asked for."""

    def fill(array: np.ndarray[Any, Any]) -> None:
        for start in range(0, out.size, _PIECE):
            piece = array.ravel()[start : start + _PIECE]
            piece[:] = draw(piece.size)

    return _draw((name, out), fill)


def _draw_whole(name: str, out: Layout, draw: Callable[[], Any]) -> Tensor:
    return _draw((name, out), lambda array: np.copyto(array, draw(), "same_kind"))


def _float_layout(op: str, size: Any, dtype: Any, device: Device | None) -> Layout:
    out = creation.new_layout(op, () if size is None else size, dtype, device)
    if out.element.kind != "f":
        raise TypeError(f"{op}: {out.element} is not a real float dtype; use `integers` for whole numbers")
    return out


def _size_for(op: str, size: Any, *parameters: Any) -> Any:
    return common_shape([np.shape(x) for x in parameters], op) if size is None else size


def _has_negative(x: Any) -> bool:
    if type(x) is float or type(x) is int:
        return x < 0
    return bool(((as_tensor(x) if isinstance(x, TensorBase) else np.asarray(x)) < 0).any())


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
        out = _float_layout("random", size, dtype, device)
        if not out.element.is_half:
            return _draw(("random", out), lambda array: self._numpy.random(out=array, dtype=array.dtype))
        # Rounding a wider draw could give 1.
        steps = 2**11 if out.element is float16 else 2**8
        return _draw_in_pieces("random", out, lambda count: self._numpy.integers(steps, size=count) / steps)

    def standard_normal(self, size: Any = None, dtype: Any = None, *, device: Device | None = None) -> Tensor:
        """Normal with mean 0 and standard deviation 1."""
        out = _float_layout("normal", size, dtype, device)
        if out.element.is_half:
            return _draw_in_pieces(
                "normal", out, lambda count: self._numpy.standard_normal(count, np.float32)
            )
        return _draw(("normal", out), lambda array: self._numpy.standard_normal(out=array, dtype=array.dtype))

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
        start, stop = map(operator.index, (0, low) if high is None else (low, high))
        return _draw_in_pieces(
            "integers", out, lambda n: self._numpy.integers(start, stop, n, out.dtype, endpoint)
        )

    randint = integers

    def permutation(self, x: Any, *, device: Device | None = None) -> Tensor:
        """The integers below `x` in random order, or a tensor's first axis shuffled."""
        if type(x) is int or not np.ndim(x):
            x = operator.index(x)
        else:
            x = as_tensor(x)
            return gathering.take(x, self.permutation(len(x), device=x._layout.device), 0)
        out = creation.new_layout("permutation", x, dtype_of(int64), device)

        def fill(array: np.ndarray[Any, Any]) -> None:
            for start in range(0, out.size, _PIECE):
                array[start : start + _PIECE] = np.arange(start, min(start + _PIECE, out.size))
            self._numpy.shuffle(array)

        return _draw(("permutation", out), fill)

    def shuffle(self, x: Any) -> None:
        """Put the first axis of a tensor, or a list, in random order, in place."""
        if isinstance(x, TensorBase):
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
        is_count = not np.ndim(a)
        device = a._layout.device if isinstance(a, TensorBase) and device is None else device
        out = creation.new_layout("choice", () if size is None else size, None, device, int64)
        count = operator.index(a) if is_count else len(a)
        weights = (
            None
            if p is None
            else distributions.probabilities(host.asarray(p, device=CPU) if isinstance(p, TensorBase) else p)
        )
        picks = _draw_whole("choice", out, lambda: self._numpy.choice(count, out.shape, replace, weights))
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
            return _draw_whole(name, out, lambda: draw(self._numpy))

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


def default_rng(seed: Any = None) -> Generator:
    """A generator of its own, apart from the one behind this module's functions."""
    return Generator(seed)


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
