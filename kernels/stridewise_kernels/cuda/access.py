"""How a thread reads or writes a packet: a few elements that follow each other in a nest's order."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from stridewise_kernels.cuda.hardware import WIDEST_ACCESS, alignment_of, load, moved, store
from stridewise_kernels.cuda.launch import Alignment
from stridewise_kernels.cuda.records import Integer, Nest, coordinates, offset_at
from stridewise_kernels.dtypes import DType
from stridewise_kernels.expr import MEMORY, POSITION, SCALAR, Expr, Node, evaluate
from stridewise_kernels.plan.axes import Axis, Strides, size_of
from stridewise_kernels.scalar.value import Number, Value

# Where one operand's elements of a packet lie.
FLAT = "flat"  # side by side, as all of the operand's are, so that no index need be taken apart
FORWARD = "forward"  # side by side in a row
BACKWARD = "backward"  # side by side in a flipped row
SAME = "same"  # in one place
STEPPED = "stepped"  # in a row, but too far apart or too badly aligned for one access
APART = "apart"  # anywhere, since the packet may span rows
_WIDE = (FLAT, FORWARD, BACKWARD)


class Access(NamedTuple):
    kind: str
    dtype: DType
    form: str

    @property
    def is_wide(self) -> bool:
        return self.form in _WIDE


class Walk(NamedTuple):
    accesses: tuple[Access, ...]
    width: int  # elements in a packet

    @property
    def narrow(self) -> Walk:
        """The same operands, an element at a time."""
        return Walk(tuple(access._replace(form=SAME) for access in self.accesses), 1)

    def alignments(self, offsets: Strides | None = None) -> list[Alignment]:
        return [
            Alignment(
                i,
                (offsets[i] if offsets else 0) - (form == BACKWARD) * (self.width - 1) * dtype.size,
                alignment_of(dtype, self.width),
            )
            for i, (_, dtype, form) in enumerate(self.accesses)
            if form in _WIDE
        ]

    def without_alignment(self, misaligned: Collection[int]) -> Walk:
        """The width stays, so that where a tensor starts changes no bit of its sum."""
        narrowed = {FLAT: APART, FORWARD: STEPPED, BACKWARD: STEPPED}
        accesses = [
            access._replace(form=narrowed[access.form]) if i in misaligned else access
            for i, access in enumerate(self.accesses)
        ]
        return Walk(tuple(accesses), self.width)


def full_width(operands: Sequence[Node]) -> int:
    """As many elements as make the largest operand's accesses the widest."""
    return WIDEST_ACCESS // max(operand.dtype.size for operand in operands if operand.op == MEMORY)


def _form(operand: Node, i: int, axes: Sequence[Axis], width: int, others: Sequence[Axis]) -> str:
    size, steps = operand.dtype.size, [axis.strides[i] for axis in axes]
    if width == 1 or not any(steps):
        return SAME
    alignment = alignment_of(operand.dtype, width)
    may_widen = operand.op == MEMORY and not any(axis.strides[i] % alignment for axis in others)
    if may_widen and all(step == size * size_of(axes[:n]) for n, step in enumerate(steps)):
        return FLAT
    if len(axes) > 1 and axes[0].size % width:
        return APART
    if may_widen and abs(steps[0]) == size and not any(step % alignment for step in steps[1:]):
        return FORWARD if steps[0] > 0 else BACKWARD
    return STEPPED if steps[0] else SAME


def walk_for(operands: Sequence[Node], axes: Sequence[Axis], width: int, others: Sequence[Axis] = ()) -> Walk:
    """Packets run through `axes`. The operands also move along `others`, which may spoil their alignment."""
    axes, others = ([axis for axis in some if axis.size != 1] for some in (axes, others))
    forms = (_form(operand, i, axes, width, others) for i, operand in enumerate(operands))
    return Walk(tuple(Access(x.op, x.dtype, form) for x, form in zip(operands, forms, strict=True)), width)


def shifted(walk: Walk, pointers: Sequence[Value], offsets: Sequence[Integer]) -> list[Value]:
    """Each operand's address or position, moved by its offset. A scalar stays as it is."""
    return [
        at if access.kind == SCALAR else moved(at, offset)
        for access, at, offset in zip(walk.accesses, pointers, offsets, strict=False)
    ]


class Packet:
    """The offsets of the packet that starts at the `index`-th point of a nest, a multiple of the width."""

    def __init__(self, walk: Walk, nest: Nest, index: Value) -> None:
        self.walk = walk
        forms = {access.form for access in walk.accesses if access.kind != SCALAR}
        located = walk.width if APART in forms else int(forms != {FLAT})
        points = [coordinates(nest, index + j if j else index) for j in range(located)]

        def offsets(i: int, access: Access) -> list[Value]:
            if access.kind == SCALAR:
                return []
            if access.form == FLAT:
                return [index * access.dtype.size]
            if access.form == APART:
                return [offset_at(nest, point, i) for point in points]
            first = offset_at(nest, points[0], i)
            if access.form == STEPPED:
                return [first, *(first + j * nest[0].strides[i] for j in range(1, walk.width))]
            return [first - (walk.width - 1) * access.dtype.size if access.form == BACKWARD else first]

        self.offsets = [offsets(i, access) for i, access in enumerate(walk.accesses)]

    def read(self, operand: int, pointer: Value) -> list[Number]:
        (kind, dtype, form), width = self.walk.accesses[operand], self.walk.width
        places = [moved(pointer, offset) for offset in self.offsets[operand]]
        if form in _WIDE:
            return load(places[0], dtype, width)[:: -1 if form == BACKWARD else 1]
        if kind == SCALAR:
            return [pointer.bits_as(dtype)] * width
        values = places if kind == POSITION else [load(place, dtype)[0] for place in places]
        return values * (width // len(values))

    def write(self, operand: int, pointer: Value, values: Sequence[Number]) -> None:
        form, places = self.walk.accesses[operand].form, [moved(pointer, at) for at in self.offsets[operand]]
        if form in _WIDE:
            store(places[0], values[:: -1 if form == BACKWARD else 1])
        else:
            for place, value in zip(places, values, strict=True):
                store(place, [value])

    def read_inputs(self, pointers: Sequence[Value]) -> list[list[Number]]:
        """Those of all operands but the first, which is the output."""
        return [self.read(i, pointers[i]) for i in range(1, len(pointers))]


def read_leaf(leaf: Node, pointer: Value, offset: Value) -> Number:
    """One element of a leaf of an epilogue."""
    if leaf.op == SCALAR:
        return pointer.bits_as(leaf.dtype)
    place = moved(pointer, offset)
    return load(place, leaf.dtype)[0] if leaf.op == MEMORY else place


def evaluate_each(expr: Expr, inputs: Sequence[Sequence[Number]]) -> list[Number]:
    """From a packet of each leaf to a packet of results."""
    return [evaluate(expr, element.__getitem__) for element in zip(*inputs, strict=True)]
