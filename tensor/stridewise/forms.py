"""What a plan tells `sw.compile` about its op. An op with no form is replayed as it was called."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from stridewise.layout import Layout
from stridewise_kernels.plan.epilogue import Epilogue
from stridewise_kernels.registry import Kernel, Run


class Launch(NamedTuple):
    """One kernel fills the results. It takes their addresses, and then the operands."""

    kernel: Callable[[], Kernel]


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


Form = Launch | Product
