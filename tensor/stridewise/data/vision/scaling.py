"""`ToTensor` and `Normalize` as one kernel, from pixels of any layout into their place in a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stridewise.dispatch import Plan, Primitive, Signature
from stridewise.layout import Layout
from stridewise.ops import mapping
from stridewise_kernels.dtypes import float32
from stridewise_kernels.expr import Builder

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_WHITE = {"uint8": 255.0, "uint16": 65535.0, "bool": 1.0}
_STEPS = ("divide", "subtract", "divide")


def _rule(_: None, out: Layout, pixels: Layout, *operands: Signature) -> Plan:
    builder = Builder()
    node = mapping.leaf(builder, pixels, float32, "ToTensor")
    for step, operand in zip(_STEPS, operands, strict=False):
        node = builder.apply(step, float32, node, mapping.leaf(builder, operand, float32, "ToTensor"))
    return mapping.map_into(_scale, None, builder.finish(), out, [pixels, *operands])


_scale = Primitive("scale_pixels", _rule, writes_first=True)


def white_of(pixels: Tensor) -> float:
    element = pixels._layout.element
    if element.kind != "f" and element.name not in _WHITE:
        raise TypeError(
            f"ToTensor: {element} pixels have no known range; cast them to uint8, uint16 or float32, "
            "or pass class ids as a mask, in transform(image, mask)"
        )
    return _WHITE.get(element.name, 1.0)


def scale_into(out: Tensor, pixels: Tensor, statistics: Sequence[Tensor]) -> None:
    """`pixels / white`, and then less the mean and over the standard deviation, if those are given."""
    _scale(None, out, pixels, white_of(pixels), *statistics)
