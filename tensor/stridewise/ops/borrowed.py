"""Primitives whose work is NumPy's or CuPy's, done on the tensors' own memory.

NumPy serves the CPU, and stands in for CuPy on the emulator. Each result takes over the library's array.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive, Runner
from stridewise.dtypes import Element, dtype_of
from stridewise.forms import Plain
from stridewise.layout import Layout, common_device, dense
from stridewise.memory import Storage
from stridewise.ops import host, shapes
from stridewise_kernels.cuda.devices import EMULATOR, runtime_for
from stridewise_kernels.plan.axes import Shape
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

USUAL_FIX = "check it for NaN and infinity"


class Work(NamedTuple):
    """`compute(library, *arrays)` gives a new array for each of `results`: one, or a tuple of several.

    Where a length depends on the data, `results` has the greatest. `fix` is the advice for a `LinAlgError`.
    `on_host(*arrays)` is a quicker way for NumPy's arrays. It gives a list of arrays that have the results'
    dtypes and C's order, and minds NumPy's floating-point warnings itself.
    """

    compute: Callable[..., Any]
    results: Sequence[tuple[Shape, Element]]
    fix: str = USUAL_FIX
    is_sized_by_data: bool = False
    on_host: Callable[..., Sequence[Any]] | None = None


def cast(x: Tensor, element: Element) -> Tensor:
    """By our own kernels, since the libraries can't be trusted with half types."""
    return x if x._layout.element is element else shapes.astype(x, dtype_of(element))


def failure(op: str, error: Exception, x: Layout, work: Work) -> Exception:
    return np.linalg.LinAlgError(f"{op}: {error} for {x}; {work.fix}")


@np.errstate(all="ignore")
def _arrays(work: Work, library: Any, arrays: Iterable[Any]) -> list[Any]:
    found = work.compute(library, *arrays)
    if len(work.results) == 1:
        return [library.asarray(found, dtype_of(work.results[0][1]), order="C")]
    pairs = zip(found, work.results, strict=True)
    return [library.asarray(array, dtype_of(element), order="C") for array, (_, element) in pairs]


def _adopted(array: Any, address: int, out: Layout) -> Tensor:
    layout = out if array.shape == out.shape else dense(tuple(array.shape), out.element, out.device)
    return runners.assemble(layout, Storage(array), address)


def _on_cpu(work: Work, inputs: Sequence[Layout], outs: Sequence[Layout]) -> Runner:
    compute = work.on_host or (lambda *arrays: _arrays(work, np, arrays))

    def run(*operands: Tensor) -> list[Tensor]:
        results: list[Tensor] = []
        for array in compute(*map(host.exported.call, operands)):
            results.append(_adopted(array, host.address_of(array), outs[len(results)]))
        return results

    return run


def _on_emulator(work: Work, inputs: Sequence[Layout], outs: Sequence[Layout]) -> Runner:
    emulator: Any = runtime_for(EMULATOR)
    on_cpu = _on_cpu(work, inputs, outs)

    def seen_from_host(x: Tensor) -> Tensor:
        if not x._layout.size:
            return x
        low, high = x._layout.extent
        address = emulator.host_address(x._address + low, high - low) - low
        return runners.assemble(x._layout, x._storage, address)

    def uploaded(x: Tensor) -> Tensor:
        result = runners.allocator(x._layout)()
        if x._layout.size:
            emulator.upload(result._address, x._address, x._layout.nbytes)
        return result

    return lambda *operands: list(map(uploaded, on_cpu(*map(seen_from_host, operands))))


def _on_gpu(work: Work, inputs: Sequence[Layout], outs: Sequence[Layout]) -> Runner:
    import cupyx

    from stridewise_kernels.cuda import driver

    def shared(layout: Layout, x: Tensor) -> Any:
        """With the plan's layout, since a tensor that requires a gradient refuses to be exported."""
        return driver.adopt(runners.assemble(layout, x._storage, x._address))

    def run(*operands: Tensor) -> list[Tensor]:
        try:
            with cupyx.errstate(linalg="raise"):  # or a singular matrix would pass in silence
                arrays = _arrays(work, driver.cupy, list(map(shared, inputs, operands)))
        except driver.cupy.cuda.memory.OutOfMemoryError as error:
            raise device.out_of_memory("allocate CuPy's result and workspace") from error
        return [_adopted(array, array.data.ptr, out) for array, out in zip(arrays, outs, strict=True)]

    device: Any = runtime_for(outs[0].device)
    return partial(device.call, run)


def borrowed_plan(op: str, work: Work, inputs: Sequence[Layout]) -> Plan:
    device = common_device(inputs, op, CPU)
    outs = tuple(dense(shape, element, device) for shape, element in work.results)
    packed: Callable[[Any], Any] = tuple if len(outs) > 1 else itemgetter(0)

    def bind() -> Bound:
        if not any(out.size for out in outs):
            allocators = list(map(runners.allocator, outs))
            return Bound(lambda *_: packed([allocate() for allocate in allocators]))
        compute = {CPU: _on_cpu, EMULATOR: _on_emulator}.get(device, _on_gpu)(work, inputs, outs)

        def run(*operands: Tensor) -> Any:
            try:
                return packed(compute(*operands))
            except np.linalg.LinAlgError as error:
                raise failure(op, error, inputs[0], work) from None

        def run_one_to_one(x: Tensor) -> Tensor:
            """The commonest call, whose time is mostly Python's."""
            try:
                (array,) = work.on_host(host.exported.call(x))  # type: ignore[misc]
            except np.linalg.LinAlgError as error:
                raise failure(op, error, inputs[0], work) from None
            return _adopted(array, host.address_of(array), outs[0])

        is_one_to_one = device == CPU and work.on_host and len(inputs) == len(outs) == 1
        library = "NumPy" if device in (CPU, EMULATOR) else "CuPy"
        reason = f"{library} does this on the tensor's own memory"
        return Bound(
            run_one_to_one if is_one_to_one else run, [Kernel(f"{library.lower()}.{op}", reason, lambda: 0)]
        )

    return Plan(packed(outs), bind, Plain.SIZED_BY_DATA if work.is_sized_by_data else None)


def borrowed(op: str) -> Callable[[Callable[..., Work]], Primitive]:
    """Makes a primitive of `rule(parameters, *layouts)`, which checks a call and describes its work."""
    return lambda rule: Primitive(
        op, lambda parameters, *inputs: borrowed_plan(op, rule(parameters, *inputs), inputs)
    )
