"""The primitives of `sw.random`. Each fills memory on the host, so a seed gives one result on any device.

A compiled function repeats them at each replay. So they take a stream, and look its generator up late.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive, hooked
from stridewise.dtypes import Element
from stridewise.layout import Layout, strided
from stridewise.ops import host, mapping, transfers
from stridewise.ops.elementwise import FUNCTIONS
from stridewise.scalars import FLOAT, SMALL_INTEGER
from stridewise_kernels.cpu import streams
from stridewise_kernels.dtypes import bool_, float32, float64
from stridewise_kernels.expr import Builder, Expr
from stridewise_kernels.formula import Term
from stridewise_kernels.plan.broadcast import dense_strides
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

Array = np.ndarray[Any, Any]

_add, _multiply = FUNCTIONS["add"], FUNCTIONS["multiply"]
_PIECE = 1 << 16  # elements drawn at a time where NumPy has no `out=` for the draw
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Stream(Protocol):
    @property
    def _numpy(self) -> np.random.Generator: ...


def _drawing(filler: Callable[[str, Layout], Bound]) -> Callable[..., Tensor]:
    """Makes `draw(name, out, *operands)`. `filler(name, out)` gives a `run(result, *operands)`."""

    def rule(parameters: tuple[str, Layout], *_: Any) -> Plan:
        name, out = parameters
        on_host = strided(out.shape, out.strides, out.element, CPU)

        def bind() -> Bound:
            if out.device != CPU:
                return Bound(lambda *given: transfers.mirrored(draw(name, on_host, *given), out.device))
            allocate = runners.allocator(out)
            if not out.size:
                return Bound(allocate)
            fill, kernels = filler(name, out)
            return Bound(lambda *given: fill(allocate(), *given), kernels)

        return Plan(out, bind)

    def draw(name: str, out: Layout, *given: Any) -> Any:
        if hooked:
            return primitive((name, out), *given)
        key = ((name, out),)  # no plan depends on the operands
        return (primitive.runners.get(key) or primitive.bind(key).run)(*given)

    primitive = Primitive("random", rule)
    return draw


def _fill_by_numpy(result: Tensor, fill: Callable[[Array], object]) -> Tensor:
    fill(host.exported.call(result))
    return result


_by_numpy = _drawing(lambda *_: Bound(_fill_by_numpy))


def whole(name: str, out: Layout, draw: Callable[[], Any]) -> Tensor:
    return _by_numpy(name, out, lambda array: np.copyto(array, draw(), "same_kind"))


@lru_cache(maxsize=16)
def _floats_expr(name: str, element: Element) -> Expr:
    """Its operands are the key, a scale, a shift, a bound that the results stay clear of, and 0."""
    builder = Builder()
    key = builder.scalar(float64)
    scale, shift, bound = (Term(builder, builder.scalar(float64)).to(float32) for _ in range(3))
    op = "random_normal" if name == "normal" else "random_fraction"
    value = (Term(builder, builder.apply(op, float32, builder.position(), key)) * scale + shift).to(element)
    if name == "uniform":  # what rounds to the upper end wraps round to the lower
        is_at_end = value.apply("equal", bound.to(element), dtype=bool_)
        is_at_end.apply("where", shift.to(element), value, dtype=element)
    return builder.finish()


def _narrow_floats_filler(name: str, out: Layout) -> Bound:
    """One draw of NumPy's is the key, from which a kernel works out each element by its index."""
    signatures = [*[FLOAT] * 4, SMALL_INTEGER]
    expr, position = _floats_expr(name, out.element), dense_strides(out.shape, 1)
    kernel = mapping.choose_kernel(expr, out, signatures, position)
    launch, is_uniform = kernel.run, name == "uniform"

    def fill(x: Tensor, stream: Stream, a: float, b: float) -> Tensor:
        launch(x._address, stream._numpy.random(), b - a if is_uniform else b, a, b, 0)
        return x

    return Bound(fill, [kernel])


def _floats_filler(name: str, out: Layout) -> Bound:
    """It takes "uniform"'s low and high, or "normal"'s mean and standard deviation, as floats."""
    if out.element is not float64:
        return _narrow_floats_filler(name, out)
    is_uniform, is_contiguous = name == "uniform", out.is_contiguous
    draw: Any = np.random.Generator.random if is_uniform else np.random.Generator.standard_normal

    def fill(x: Tensor, stream: Stream, a: float, b: float) -> Tensor:
        if is_contiguous:
            draw(stream._numpy, out=host.exported.call(x))
        else:
            host.exported.call(x)[...] = draw(stream._numpy, out.shape)
        if a or b != 1.0:
            _add(_multiply(x, b - a if is_uniform else b, out=x), a, out=x)
        return x

    return Bound(fill)


floats = _drawing(_floats_filler)
_refill = Primitive("random", lambda name, x: Plan(x, lambda: _floats_filler(name, x)), writes_first=True)


def refill(name: str, x: Tensor, stream: Stream, a: float, b: float) -> bool:
    """Overwrites x with `floats`, if no hook, tape or check of a write would need to see that."""
    layout, storage = x._layout, x._storage
    if hooked or not storage.is_writeable:
        return False
    if (run := _refill.runners.get((name, layout))) is None:
        is_plain = layout is layout.plain and layout.device == CPU and layout.element.kind == "f"
        if not is_plain or layout.overlaps_itself or not layout.size:
            return False
        run = _refill.bind((name, layout)).run
    storage.writes += 1
    run(x, stream, a, b)
    return True


@lru_cache(maxsize=16)
def _bit_source(generator: np.random.Generator) -> tuple[int, Any]:
    """The address of its `bitgen_t`, and the lock that guards that."""
    bits = generator.bit_generator
    return _capsule_address(bits.capsule, b"BitGenerator"), bits.lock


def _whole_numbers_filler(name: str, out: Layout) -> Bound:
    launch = (
        streams.permutation(out.size) if name == "permutation" else streams.integers(out.element, out.size)
    )

    def fill(x: Tensor, stream: Stream, *bounds: int) -> Tensor:
        generator = stream._numpy
        source, lock = _bit_source(generator)
        with lock:
            launch(x._address, source, *bounds)
        return x

    return Bound(fill, [Kernel(f"random.{name}", "one thread takes the generator's bits in turn", launch)])


_whole_numbers = _drawing(_whole_numbers_filler)


def integers(out: Layout, stream: Stream, low: int, high: int) -> Tensor:
    """From `low` up to but not including `high`."""
    least, most = out.element.bounds
    if not least <= low < high <= most + 1:
        raise ValueError(
            f"integers: the range from {low} up to {high} must not be empty, and must fit {out.element}"
        )

    def fill(array: Array) -> None:
        for start in range(0, out.size, _PIECE):
            piece = array.ravel()[start : start + _PIECE]
            piece[:] = stream._numpy.integers(low, high, piece.size, out.dtype)

    if out.element.size >= 4 and 2 <= high - low <= streams.WIDEST_SPAN:
        return _whole_numbers("integers", out, stream, low, high - low)
    return _by_numpy("integers", out, fill)


def permutation(out: Layout, stream: Stream) -> Tensor:
    return _whole_numbers("permutation", out, stream)
