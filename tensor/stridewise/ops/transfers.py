"""Moving tensors between devices. Each move is a primitive, so `explain` shows it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stridewise import memory, runners
from stridewise.device import CPU, Device, resolve
from stridewise.dispatch import Bound, Plan, Primitive
from stridewise.layout import Layout, check_broadcasts, strided
from stridewise.ops import mapping
from stridewise_kernels.cuda.devices import runtime_for
from stridewise_kernels.registry import Kernel

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


def _span(x: Layout) -> int:
    return x.extent[1] - x.extent[0]


def _is_one_block(x: Layout) -> bool:
    """Whether the elements fill the bytes from the first one on, in any order of axes."""
    return x.extent == (0, x.nbytes) and not x.overlaps_itself


def _copier(out: Layout, x: Layout, non_blocking: bool) -> Bound:
    """Copies all the bytes that x spans. The layouts differ in device alone, and one is the host's."""
    is_upload, low, nbytes = x.device == CPU, x.extent[0], _span(x)
    device = runtime_for(out.device if is_upload else x.device)
    copy = device.upload if is_upload else device.download

    def run(destination: Tensor, source: Tensor) -> Tensor:
        if nbytes:
            copy(destination._address + low, source._address + low, nbytes)
            if non_blocking:
                device.hold((source if is_upload else destination)._storage)
            else:
                device.wait()
        return destination

    reason = f"{nbytes:,} bytes move from {x.device} to {out.device}" + ", without waiting" * non_blocking
    return Bound(
        run, [Kernel(f"transfer.{'upload' if is_upload else 'download'}", reason, lambda: 0)] * (nbytes > 0)
    )


def _mirror_rule(parameters: tuple[Device, bool], x: Layout) -> Plan:
    device, non_blocking = parameters
    out = strided(x.shape, x.strides, x.element, device)

    def bind() -> Bound:
        copy, kernels = _copier(out, x, non_blocking)
        is_pinned = non_blocking and device == CPU  # a download into pageable memory would wait
        allocate = (
            memory.pinned_allocator(x.device, _span(x))
            if is_pinned
            else memory.allocator_for(device, _span(x))
        )

        def run(source: Tensor) -> Tensor:
            storage, address = allocate()
            result: Tensor = copy(runners.assemble(out, storage, address - x.extent[0]), source)
            return result

        return Bound(run, kernels)

    return Plan(out, bind)


def _mirror_into_rule(non_blocking: bool, out: Layout, x: Layout) -> Plan:
    def bind() -> Bound:
        copy, kernels = _copier(out, x, non_blocking)

        def run(destination: Tensor, source: Tensor) -> Tensor:
            if not destination._storage.is_writeable:
                raise runners.read_only_destination("copy_", destination)
            destination._storage.writes += 1
            result: Tensor = copy(destination, source)
            return result

        return Bound(run, kernels)

    return Plan(out, bind)


def _ahead_rule(device: Device, x: Layout, _: type) -> Plan:
    out = strided(x.shape, x.strides, x.element, device)

    def bind() -> Bound:
        allocate, upload = memory.allocator_for(device, x.nbytes), runtime_for(device).upload_ahead

        def run(source: Tensor, joins: list[Callable[[], None]]) -> Tensor:
            storage, address = allocate()
            if x.nbytes:
                joins.append(upload(address, source._address, x.nbytes, (storage, source._storage)))
            return runners.assemble(out, storage, address)

        reason = f"{x.nbytes:,} bytes move from {x.device} to {device}, beside other work"
        return Bound(run, [Kernel("transfer.upload", reason, lambda: 0)] * (x.nbytes > 0))

    return Plan(out, bind)


def _pinned_rule(parameters: tuple[Device, Layout]) -> Plan:
    device, out = parameters
    allocate = memory.pinned_allocator(device, out.nbytes)
    return Plan(out, lambda: Bound(lambda: runners.assemble(out, *allocate())))


_mirror = Primitive("transfer", _mirror_rule)
_mirror_into = Primitive("transfer", _mirror_into_rule, writes_first=True)
_ahead = Primitive("transfer", _ahead_rule)
empty_pinned = Primitive(
    "empty", _pinned_rule
)  # its parameters are the device it is pinned for, and its layout


def mirrored(x: Tensor, device: Device, non_blocking: bool = False) -> Tensor:
    """The values on another device, to be read there: broadcast axes stay so, and gaps are closed first."""
    if x._layout.device == device:
        return x
    if CPU not in (x._layout.device, device):
        x = mirrored(x, CPU)
    if _span(x._layout) > x._layout.nbytes:
        x = mapping.copy.unary((None, False), x)
    return _mirror.unary((device, non_blocking), x)


def moved(x: Tensor, device: Device, non_blocking: bool = False) -> Tensor:
    """A copy without gaps on another device, whose axes lie in memory as x's do."""
    if not _is_one_block(x._layout) and x._layout.device != CPU:
        x = mapping.copy.unary((None, False), x)
    x = mirrored(x, device, non_blocking)
    return x if _is_one_block(x._layout) else mapping.copy.unary((None, False), x)


def moved_ahead(x: Tensor, device: Device, joins: list[Callable[[], None]]) -> Tensor:
    """`moved`, beside the work that is queued next. Call what it adds to `joins` before using the result."""
    if not (is_pinned(x) and _is_one_block(x._layout)):
        return moved(x, device)
    return _ahead(device, x, joins)


def copy_across(destination: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    out, x = destination._layout, source._layout
    check_broadcasts(x.shape, out.shape, "copy_")
    is_alike = (out.shape, out.element) == (x.shape, x.element) and CPU in (out.device, x.device)
    if is_alike and _is_one_block(out):
        if out.strides != x.strides and not (out.is_contiguous and x.is_contiguous) and x.device != CPU:
            source = mapping.assign(
                None, runners.allocator(strided(x.shape, out.strides, x.element, x.device))(), source
            )
        x = source._layout
        if out.strides == x.strides or (out.is_contiguous and x.is_contiguous):
            return _mirror_into(non_blocking, destination, source)
    # The host can't finish a copy before its data has come.
    return mapping.assign(None, destination, mirrored(source, out.device, non_blocking and out.device != CPU))


def pin_memory(x: Tensor, /, device: Any = "cuda") -> Tensor:
    """A copy in page-locked host memory, which a GPU can read and write while the host does other work."""
    if x._layout.device != CPU:
        raise ValueError(
            f"pin_memory: only host memory can be pinned, not {x._layout.device}; call .cpu() first"
        )
    if (name := resolve(device)) == CPU or is_pinned(x):
        return x
    layout = mapping.like_inputs(x._layout.shape, x._layout.element, [x._layout], "pin_memory")
    return mapping.assign(None, empty_pinned((name, layout)), x)


def is_pinned(x: Tensor, /) -> bool:
    """Whether the memory came from `pin_memory` or from a non-blocking move to the host."""
    return isinstance(x._storage, memory.PinnedStorage)
