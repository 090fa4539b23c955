"""The last steps of dispatch: allocate a result or guard an existing one, and launch the kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from stridewise import dispatch
from stridewise.base import TensorBase
from stridewise.device import CPU
from stridewise.dispatch import Runner, Signature
from stridewise.layout import Layout
from stridewise.memory import ReadOnlyStorage, SnapshotStorage, Storage, allocator_for
from stridewise.scalars import ScalarType
from stridewise_kernels.plan.overlap import interleave_apart
from stridewise_kernels.registry import Run

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_new = object.__new__


def assemble(layout: Layout, storage: Storage, address: int) -> Tensor:
    tensor: Tensor = _new(dispatch.tensor_class)
    tensor._layout, tensor._storage, tensor._address, tensor._base = layout, storage, address, None
    return tensor


def viewer(source: Layout, layout: Layout, offset: int = 0, step: int = 0) -> Runner:
    """Makes views that begin `offset` bytes after a tensor, plus `step` for each of a run-time `start`."""

    def view_of(x: Tensor, start: int = 0) -> Tensor:
        view: Tensor = _new(dispatch.tensor_class)
        view._layout = layout
        view._storage = x._storage
        view._address = x._address + (offset + start * step)
        view._base = x if x._base is None else x._base
        return view

    def read_only_view_of(x: Tensor, start: int = 0) -> Tensor:
        """A part of a broadcast is read-only too, though its own layout doesn't show that."""
        view = view_of(x, start)
        view._storage = ReadOnlyStorage(x._storage) if x._storage.is_writeable else x._storage
        return view

    return read_only_view_of if source.overlaps_itself and not layout.overlaps_itself else view_of


def allocator(layout: Layout) -> Callable[..., Tensor]:
    """A function that ignores its arguments and returns a new tensor with arbitrary contents."""
    layout = layout.plain
    if layout.device == CPU:
        from stridewise import fastcall

        return fastcall.allocating_call(dispatch.tensor_class, layout)
    allocate = allocator_for(layout.device, layout.nbytes)

    def new_tensor(*_: Any) -> Tensor:
        storage, address = allocate()
        return assemble(layout, storage, address)

    return new_tensor


def is_plain(signature: Signature) -> bool:
    """Whether an operand is one argument of a launch as it stands."""
    if isinstance(signature, ScalarType):
        return signature.element is None and (signature.kind == "f" or signature.carrier.is_integer)
    return True


def caller(launch: Run, signatures: Sequence[Signature]) -> Callable[[int, Sequence[Any]], int]:
    """Launches with an output's address and the operands. Common forms are spelled out for speed."""
    form = ["t" if isinstance(s, Layout) else "n" if is_plain(s) else "?" for s in signatures]
    if form == ["t"]:
        return lambda out, x: launch(out, x[0]._address)
    if form == ["t", "t"]:
        return lambda out, x: launch(out, x[0]._address, x[1]._address)
    if form == ["t", "n"]:
        return lambda out, x: launch(out, x[0]._address, x[1])
    if form == ["n"]:
        return lambda out, x: launch(out, x[0])
    if form == ["t", "t", "t"]:
        return lambda out, x: launch(out, x[0]._address, x[1]._address, x[2]._address)
    converters = [s.to_words if isinstance(s, ScalarType) else lambda x: (x._address,) for s in signatures]
    return lambda out, x: launch(
        out, *[word for to, item in zip(converters, x, strict=True) for word in to(item)]
    )


def _kinds(layout: Layout, signatures: Sequence[Signature]) -> list[int] | None:
    """What each operand is to `fastcall`, if it can take them all."""
    if layout.device != CPU or not all(map(is_plain, signatures)):
        return None
    from stridewise.fastcall import FLOAT, INTEGER, TENSOR

    return [TENSOR if isinstance(s, Layout) else FLOAT if s.kind == "f" else INTEGER for s in signatures]


def allocating(
    layout: Layout, launch: Run, signatures: Sequence[Signature], failed: Callable[..., None] | None = None
) -> Runner:
    """Runs a kernel whose first argument is a new result. On a status, `failed(*operands)` raises."""
    layout = layout.plain
    if (kinds := _kinds(layout, signatures)) is not None:
        from stridewise import fastcall

        return fastcall.allocating_call(dispatch.tensor_class, layout, launch, kinds, failed)
    allocate, call_kernel = allocator(layout), caller(launch, signatures)

    def run(*operands: Any) -> Tensor:
        result = allocate()
        if call_kernel(result._address, operands) and failed:
            failed(*operands)
        return result

    return run


def _conflict_test(
    out: Layout, source: Layout, allows_same_place: bool
) -> tuple[int, int, Callable[[int], bool]]:
    """Whether writing could change a source before it is read, from how far it starts after the output.

    That can be so only between the two distances that come first.
    """
    (out_low, out_high), (low, high) = out.extent, source.extent
    walks = (
        zip(out.shape, source.strides_for(out.shape), out.strides, strict=True) if allows_same_place else None
    )
    is_same_walk = (
        walks and source.element.size == out.element.size and all(a == b or n == 1 for n, a, b in walks)
    )
    views = [(layout.shape, layout.strides, layout.element.size) for layout in (out, source)]

    def conflicts(distance: int) -> bool:
        return (
            not (is_same_walk and distance == 0)
            and source.size > 0
            and not interleave_apart(distance, *views)
        )

    return out_low - high, out_high - low, conflicts


def overlapping_destination(op: str, out: Layout) -> ValueError:
    return ValueError(
        f"{op}: the destination of shape {out.shape} is a broadcast or overlapping view, "
        "so it is read-only; write to a .clone() of it"
    )


def read_only_destination(op: str, destination: TensorBase) -> ValueError:
    if type(destination._storage) is SnapshotStorage:
        return ValueError(
            f"{op}: the destination is a read-only copy, as x[i] gives for one element or where i is a "
            "tensor with no axes. Assign with x[i] = ..., or take a view with x[i, ...] and an int for i"
        )
    return ValueError(f"{op}: the destination is read-only; write to a .clone() of it")


def writing(
    op: str,
    out: Layout,
    launch: Run | None,
    signatures: Sequence[Signature],
    again: Callable[[int, Tensor, tuple[Any, ...]], None],
    allows_same_place: bool = False,
    check: Callable[..., None] | None = None,
) -> Runner:
    """Runs a kernel whose first argument is the caller's tensor, once that is known to be safe.

    `again(i, destination, operands)` takes over when operand i overlaps the output.
    `allows_same_place` is for kernels that read each element before they write the same element.
    `check(*operands)` says what is wrong, if the kernel gives a status.
    """
    if out.overlaps_itself:
        raise overlapping_destination(op, out)
    call_kernel = launch and caller(launch, signatures)
    tests = [
        (i, *_conflict_test(out, s, allows_same_place))
        for i, s in enumerate(signatures)
        if isinstance(s, Layout)
    ]

    def failed(*operands: Any) -> None:
        if check:
            check(*operands)
        raise RuntimeError(f"{op}: another thread changed the indices during the write")

    def run(destination: Tensor, *operands: Any) -> Tensor:
        storage, address = destination._storage, destination._address
        if not storage.is_writeable:
            raise read_only_destination(op, destination)
        if call_kernel is None:
            return destination
        for i, least, most, conflicts in tests:
            distance = operands[i]._address - address
            if least < distance < most and conflicts(distance):
                again(i, destination, operands)
                return destination
        storage.writes += 1
        if call_kernel(address, operands):
            failed(*operands)
        return destination

    if launch is None or (kinds := _kinds(out, signatures)) is None:
        return run
    from stridewise import fastcall

    dangers = [fastcall.Danger(0, 0, True)] * len(signatures)
    for i, least, most, conflicts in tests:
        dangers[i] = fastcall.Danger(least, most, not (least < 0 < most and conflicts(0)))
    return fastcall.writing_call(launch, kinds, dangers, failed, run)
