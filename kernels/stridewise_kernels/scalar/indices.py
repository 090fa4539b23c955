"""The meaning of an index in a tensor of indices, for every device."""

from __future__ import annotations

from stridewise_kernels.dtypes import int64, uint64
from stridewise_kernels.scalar.value import Value, select


def position_in(index: Value, size: Value) -> tuple[Value, Value]:
    """The int64 position on an axis, and whether it is in range. A negative index counts from the end."""
    position = index.to(int64)
    if index.dtype.kind == "i":
        position = select(position < 0, position + size, position)
    return position, position.bits_as(uint64) < size.bits_as(uint64)
