"""PyTorch's dtypes, and tensors as checked views of a storage's bytes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise.dispatch import Plan, Primitive
from stridewise.dtypes import Element
from stridewise.layout import MOST_AXES, Layout
from stridewise.ops.views import view_plan
from stridewise_kernels.dtypes import BY_NAME

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


class Numbering(NamedTuple):
    """What the formats call a dtype."""

    script: int
    exported: int
    storage: str | None


DTYPES = {
    "uint8": Numbering(0, 1, "ByteStorage"),
    "int8": Numbering(1, 2, "CharStorage"),
    "int16": Numbering(2, 3, "ShortStorage"),
    "int32": Numbering(3, 4, "IntStorage"),
    "int64": Numbering(4, 5, "LongStorage"),
    "float16": Numbering(5, 6, "HalfStorage"),
    "float32": Numbering(6, 7, "FloatStorage"),
    "float64": Numbering(7, 8, "DoubleStorage"),
    "complex64": Numbering(9, 10, "ComplexFloatStorage"),
    "complex128": Numbering(10, 11, "ComplexDoubleStorage"),
    "bool": Numbering(11, 12, "BoolStorage"),
    "bfloat16": Numbering(15, 13, "BFloat16Storage"),
    "uint16": Numbering(27, 28, None),
    "uint32": Numbering(28, 34, None),
    "uint64": Numbering(29, 35, None),
}


def element_numbered(number: Any, format: str) -> Element:
    """`format` is a field of `Numbering`."""
    for name, numbering in DTYPES.items():
        if getattr(numbering, format) == number:
            return BY_NAME[name]
    raise NotImplementedError(
        f"PyTorch's dtype number {number!r} is not supported; float8 and quantised dtypes are among those"
    )


def _view_rule(parameters: tuple[Any, ...], storage: Layout) -> Plan:
    return view_plan(storage, *parameters)


_view = Primitive("view_storage", _view_rule)


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def tensor_in(storage: Tensor, element: Element, offset: Any, shape: Any, strides: Any) -> Tensor:
    """The offset and strides count elements. They and the shape come from the file, unchecked."""
    are_sequences = isinstance(shape, tuple | list) and isinstance(strides, tuple | list)
    if not (are_sequences and len(shape) == len(strides) <= MOST_AXES):
        raise ValueError("a tensor is damaged: its shape and strides don't pair up")
    if not all(map(is_count, (offset, *shape, *strides))):
        raise ValueError("a tensor is damaged: its offset, sizes and strides must be whole and not negative")
    axes, length = list(zip(shape, strides, strict=True)), storage.size // element.size
    is_empty = 0 in shape
    if not is_empty and offset + sum((size - 1) * stride for size, stride in axes) >= length:
        raise ValueError(
            f"a tensor of shape {list(shape)}, strides {list(strides)} and offset {offset} reaches past "
            f"its storage of {length} {element} elements: the file is damaged"
        )
    # A stride that is never taken may be anything, so it was not checked.
    steps = tuple(element.size * (1 if is_empty or size == 1 else stride) for size, stride in axes)
    return _view.unary((tuple(shape), steps, offset * element.size, element), storage)
