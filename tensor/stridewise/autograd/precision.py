"""`sw.autocast`: chooses each primitive's precision by casting its operands, before the tape sees them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from stridewise import dispatch
from stridewise.device import CPU
from stridewise.dtypes import Element, element_of
from stridewise.ops import mapping
from stridewise.tape.modes import Reusable
from stridewise.tensor import Tensor
from stridewise_kernels.dtypes import bfloat16, float16, float32

# By family. Products gain from half types. The others' results could overflow one, or need more digits.
NARROWED = {"matmul", "einsum", "tensordot", "linear", "conv", "conv_transpose", "attention"}
WIDENED = {
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sinh", "cosh"),
    *("pow", "square", "reciprocal", "rsqrt"),
    *("sum", "prod", "mean", "var", "std", "logsumexp", "cumulative_sum", "cumulative_prod"),
    *("softmax", "log_softmax", "normalize"),
    *("class_loss", "picked_loss", "loss_total"),
    *("squared_error", "smooth_error", "binary_entropy", "logit_entropy"),
}
# The norms are in neither. They compute in float32 whatever they read, and the next product narrows anyway.
_DEVICE_TYPES = (CPU, "cuda", "emulator")


@dataclass(frozen=True)
class _Policy:
    halves: tuple[tuple[str, Element], ...]  # for each kind of device that is autocast

    def __call__(self, primitive: dispatch.Primitive, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        is_narrowed = primitive.family in NARROWED
        if primitive.writes_first or not (is_narrowed or primitive.family in WIDENED):
            return operands
        layouts = [x._layout for x in operands if type(x) is Tensor]
        half = dict(self.halves).get(layouts[0].device.partition(":")[0]) if layouts else None
        if half is None or any(x.element.kind in "fc" and x.element.size > 4 for x in layouts):
            return operands
        return tuple([_cast(x, half if is_narrowed else float32) for x in operands])


def _cast(x: Any, element: Element) -> Any:
    if type(x) is not Tensor or x._layout.element.kind != "f" or x._layout.element is element:
        return x
    return mapping.copy.unary((element, False), x)


def autocast(device_type: str | None = None, dtype: Any = None, enabled: bool = True) -> Reusable:
    """A block, or a decorator, in which this thread's products run in a half type, and sums, powers, softmax
    and losses in float32. By default that is bfloat16 on the CPU and float16 on a GPU.

    float64 is left alone, and so are ops that write in place. Without `device_type`, it is for every device.
    """
    if device_type not in (None, *_DEVICE_TYPES):
        raise ValueError(f"autocast: device_type must be one of {_DEVICE_TYPES} or None, not {device_type!r}")
    half = None if dtype is None else element_of(dtype, "autocast")
    if enabled and half is not None and not half.is_half:
        raise ValueError(f"autocast: the dtype must be float16 or bfloat16, not {half}")
    return Reusable(lambda: dispatch.casting(_nested(device_type, half, enabled)))


def _nested(device_type: str | None, half: Element | None, enabled: bool) -> _Policy | None:
    outer = dispatch.current_cast()
    halves = dict(outer.halves if isinstance(outer, _Policy) else ())
    for kind in _DEVICE_TYPES if device_type is None else [device_type]:
        halves.pop(kind, None)
        if enabled:
            halves[kind] = half or (bfloat16 if kind == CPU else float16)
    return _Policy(tuple(halves.items())) if halves else None
