"""The array API standard's Fourier transforms. Single precision stays single.

On the CPU our kernel takes lines whose lengths have only small factors. NumPy or CuPy takes the rest.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from stridewise import interop
from stridewise.device import Device
from stridewise.dispatch import Plan, Primitive, as_tensor
from stridewise.dtypes import Element, as_float, element_of, float32, promote
from stridewise.layout import Layout, as_axes, dense, integers
from stridewise.ops import creation, fourier, fourier_folding, joining
from stridewise.ops.borrowed import Work, borrowed_plan, cast
from stridewise.ops.fourier import FROM_REAL, TO_REAL
from stridewise.ops.reductions import constant_plan

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Integers = Sequence[int] | None


def _lengths(op: str, x: Layout, sizes: Integers, axes: Sequence[int]) -> list[int]:
    """The signal's length along each axis."""
    if sizes is None:
        lengths = [x.shape[axis] for axis in axes]
        if op in TO_REAL:
            lengths[-1] = 2 * (lengths[-1] - 1)
    elif len(sizes) != len(axes):
        raise ValueError(f"{op}: s {sizes} and axes {axes} must be as long as each other")
    else:
        whole = -1 if op.endswith("n") else None
        lengths = [x.shape[axis] if n == whole else n for n, axis in zip(sizes, axes, strict=True)]
    if min(lengths) < 1:
        raise ValueError(
            f"{op}: can't transform shape {x.shape} with {lengths} points along axes {axes}; "
            f"give {'s' if op.endswith('n') else 'n'} of 1 or more"
        )
    return lengths


def _rule(op: str, parameters: tuple[Integers, Sequence[int], str], x: Layout) -> Plan:
    sizes, axes, norm = parameters[0], as_axes(parameters[1], x.ndim, op), parameters[2]
    if norm not in ("backward", "ortho", "forward"):
        raise ValueError(f"{op}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if op in FROM_REAL and x.element.kind == "c":
        raise TypeError(f"{op}: the input must be real, not {x.element}; take its .real, or use fft")
    if not axes:
        raise ValueError(f"{op}: there is no axis of shape {x.shape} to transform; give at least one")
    lengths, shape = _lengths(op, x, sizes, axes), list(x.shape)
    for axis, length in zip(axes, lengths, strict=True):
        shape[axis] = length // 2 + 1 if op in FROM_REAL and axis == axes[-1] else length
    element = x.element.real if op in TO_REAL else promote([x.element], "c")
    out = dense(tuple(shape), element, x.device)
    if not x.size:
        return constant_plan(out, 0)
    plan = fourier.kernel_plan(op, x, out, lengths, axes, norm)
    if len(axes) == 1 and (plan is None or fourier_folding.is_quicker(x, lengths[0], axes[0])):
        plan = fourier_folding.folded_plan(op, x, out, lengths[0], axes[0], norm) or plan
    if plan:
        return plan
    where = (tuple(lengths), axes) if op.endswith("n") else (lengths[0], axes[0])
    work = Work(lambda xp, array: getattr(xp.fft, op)(array, *where, norm), [(out.shape, element)])
    return borrowed_plan(op, work, [x])


@cache
def _input_element(op: str, given: Element) -> Element:
    element = as_float(given).arithmetic
    return promote([element], "c") if op in TO_REAL else element


def _transform(op: str, summary: str) -> Callable[..., Tensor]:
    primitive = Primitive(op, partial(_rule, op))

    def transformed(x: Tensor, sizes: Integers, axes: Sequence[int], norm: str | None) -> Tensor:
        x = cast(x, _input_element(op, x._layout.element))
        return primitive.unary((sizes, axes, "backward" if norm is None else norm), x)

    def over_axes(x: Any, /, s: Integers = None, axes: Integers = None, norm: str = "backward") -> Tensor:
        x, sizes = as_tensor(x), None if s is None else integers(s, op)
        last = range(-(x.ndim if sizes is None else len(sizes)), 0)
        return transformed(x, sizes, tuple(last) if axes is None else integers(axes, op), norm)

    def along_axis(x: Any, /, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
        return transformed(
            as_tensor(x), None if n is None else integers((n,), op), integers((axis,), op), norm
        )

    function: Callable[..., Tensor] = over_axes if op.endswith("n") else along_axis
    function.__name__ = function.__qualname__ = op
    function.__doc__ = summary
    return function


fft = _transform("fft", "The discrete Fourier transform along an axis, cut or padded to `n` points.")
ifft = _transform("ifft", "The inverse of `fft`.")
fftn = _transform("fftn", "`fft` over several axes, or all, cut or padded to the sizes `s`.")
ifftn = _transform("ifftn", "The inverse of `fftn`.")
rfft = _transform("rfft", "`fft` of a real signal, without the negative frequencies.")
irfft = _transform("irfft", "The inverse of `rfft`. Give `n` to get a signal of odd length.")
rfftn = _transform("rfftn", "`fftn` of a real signal, without the last axis's negative frequencies.")
irfftn = _transform("irfftn", "The inverse of `rfftn`.")
hfft = _transform("hfft", "The real spectrum of a Hermitian signal, given its first half.")
ihfft = _transform("ihfft", "The inverse of `hfft`.")


def _frequencies(op: str, n: int, d: float, dtype: Any, device: Device | None) -> Tensor:
    n, element = operator.index(n), element_of(float32 if dtype is None else dtype, op)
    if n < 1 or not d:
        raise ValueError(f"{op}: n must be 1 or more and d nonzero, not {n} and {d}")
    if element.kind != "f":
        raise TypeError(f"{op}: the dtype must be a real float, not {element}")
    first, count = (0, n // 2 + 1) if op == "rfftfreq" else (-(n // 2), n)
    return creation.multiples(1 / (n * float(d)), first, creation.new_layout(op, count, dtype, device))


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Device | None = None) -> Tensor:
    """The frequency of each result of `fft`, for `n` samples that are `d` apart."""
    return joining.roll(_frequencies("fftfreq", n, d, dtype, device), -(operator.index(n) // 2), 0)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Device | None = None) -> Tensor:
    """The frequency of each result of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, dtype, device)


def _shifted(op: str, x: Tensor, axes: int | Integers, sign: int) -> Tensor:
    chosen = as_axes(range(x.ndim) if axes is None else integers(axes, op), x.ndim, op)
    return joining.roll(x, tuple(sign * (x.shape[axis] // 2) for axis in chosen), chosen)


def fftshift(x: Any, /, axes: int | Integers = None) -> Tensor:
    """Moves the zero frequency to the middle of the given axes, or of all."""
    return _shifted("fftshift", as_tensor(x), axes, 1)


def ifftshift(x: Any, /, axes: int | Integers = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", as_tensor(x), axes, -1)


def __getattr__(name: str) -> Any:
    """NumPy's other names, such as `fft2`."""
    return interop.numpy_attribute("fft", name)
