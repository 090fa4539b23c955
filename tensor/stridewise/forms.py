"""What a plan tells `sw.compile` about its op. An op with no form is replayed as it was called."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from enum import Enum
from typing import NamedTuple

from stridewise.layout import Layout
from stridewise_kernels.expr import Expr
from stridewise_kernels.plan.axes import Shape, Strides
from stridewise_kernels.plan.epilogue import Epilogue
from stridewise_kernels.registry import Kernel, Run


class Launch(NamedTuple):
    """One kernel fills the results. It takes their addresses, and then the operands."""

    kernel: Callable[[], Kernel]
    may_overwrite: bool = False  # whether the result may take the place of an operand with its layout


class Packed(NamedTuple):
    """A kernel that takes, in place of the weights, `nbytes` that `pack(destination, weights)` has filled.

    For the same weights, equal keys mean equal bytes.
    """

    kernel: Kernel
    key: Hashable
    nbytes: int
    pack: Run


class Product(NamedTuple):
    """A launch whose second operand is weights, and that can finish each result with an epilogue.

    Both functions take the layout to fill: any dense one of the result's shape and the epilogue's dtype.
    They give None to decline, but `kernel` never declines the plan's result or `best` without an epilogue.
    """

    kernel: Callable[[Layout, Epilogue | None], Kernel | None]
    packed: Callable[[Layout, Epilogue | None], Packed | None]
    best: Layout  # the result's fastest layout, for programs that may choose


class Staged(NamedTuple):
    """A launch that computes what `plan_fused` describes. Leaves are the operands, and stores the results."""

    kernel: Callable[[], Kernel]
    expr: Expr
    shape: Shape
    strides: Sequence[Strides]
    axes: Collection[int]


class Map(NamedTuple):
    """An expression of the operands, which broadcast to `place`: the result's memory, in their shape."""

    expr: Expr
    place: Layout
    position: Strides = ()  # of a position leaf, which is the last operand


class Piece(NamedTuple):
    """A part of an operand, and where in the result it is copied to. Offsets are in bytes."""

    operand: int
    source: Layout
    source_offset: int
    offset: int
    fill: Expr = ()  # of an operand that is a number; `source` then gives only the shape


class Pieces(NamedTuple):
    """`strides` are the result's, along the axes that the pieces have; None lays each out in C's order."""

    pieces: Sequence[Piece]
    strides: Strides | None


class Plain(Enum):
    VIEW = "touches no data"
    EFFECT = "gives nothing, but may raise or change other state"
    SIZED_BY_DATA = "gives a result whose length depends on values"


Form = Launch | Product | Staged | Map | Pieces | Plain
