"""The CPU's convolutions. The method with the least estimated time applies.

"conv_packed" takes the weights as `packing_for` lays them out, and "conv" packs them anew at each call.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.conv import (
    costs,
    depthwise,
    gradient,
    pixels,
    planes,
    planes_gradient,
    products,
    weights,
    winograd,
    winograd_gradient,
)
from stridewise_kernels.jit import target
from stridewise_kernels.plan.conv import Conv
from stridewise_kernels.registry import Run

_MOST_WORKSPACE_BYTES = 64 << 20
_SIDES = {"winograd4": 4, "winograd2": 2, "pixels": 0, "depthwise": 0}  # of the methods that pack
_REASONS = {
    "winograd4": "tiles of 4 x 4 results save most multiplications",
    "winograd2": "tiles of 2 x 2 results save multiplications, and larger ones would add too many weights",
    "depthwise": "each channel has one filter of its own, so vectors take neighbouring channels",
    "depthwise_planes": "each channel has one filter of its own, and vectors take neighbouring pixels",
    "pixels": "vectors of neighbouring filters suit these sizes and layouts",
    "planes": "vectors of neighbouring pixels suit these sizes and layouts",
}


def _fits(conv: Conv, side: int) -> bool:
    return weights.transformed_bytes(conv, side) <= _MOST_WORKSPACE_BYTES


def _times_with_packing(conv: Conv) -> dict[str, float]:
    if conv.is_depthwise:
        return {"depthwise": costs.depthwise(conv, False)} if depthwise.takes(conv, False) else {}
    sides = [side for side in costs.winograd_sides(conv) if conv.taps[0] == 1 or _fits(conv, side)]
    return {"pixels": costs.pixels(conv)} | {f"winograd{side}": costs.winograd(conv, side) for side in sides}


def _packs_in_tasks(conv: Conv, side: int) -> bool:
    """Only Winograd's tasks can, and only where the taps are flat."""
    if not side or conv.taps[0] > 1:
        return False
    return not _fits(conv, side) or costs.winograd_packing(conv, side) < costs.packing_launch(conv, side)


@lru_cache(maxsize=8)
def _fastest(conv: Conv, is_packed: bool, _: target.Target) -> str:
    times = _times_with_packing(conv)
    for name in () if is_packed else times:
        packing = costs.winograd_packing if _packs_in_tasks(conv, _SIDES[name]) else costs.packing_launch
        times[name] += packing(conv, _SIDES[name])
    if conv.is_depthwise and depthwise.takes(conv, True):
        times["depthwise_planes"] = costs.depthwise(conv, True)
    times["planes"] = costs.planes(conv)
    return min(times, key=times.__getitem__)


def method_for(conv: Conv, is_packed: bool) -> str:
    return _fastest(conv, is_packed, target.current())


def packing_for(conv: Conv) -> weights.Packing | None:
    """None where packed weights would gain nothing."""
    name = method_for(conv, True)
    return weights.packing_for(conv, _SIDES[name]) if name in _SIDES else None


def prefers_channels_last(conv: Conv) -> bool:
    if conv.is_depthwise:
        return depthwise.takes(conv, False)
    return conv.filters >= products.lanes_of(conv.dtype)


def _prepare_packed(side: int, conv: Conv) -> Run:
    if conv.is_depthwise:
        return depthwise.prepare(False, conv)
    return winograd.prepare(conv, side, is_packed=True) if side else pixels.prepare(conv)


def _prepare_packing(side: int, conv: Conv) -> Run:
    if _packs_in_tasks(conv, side):
        return winograd.prepare(conv, side, is_packed=False)
    (_, nbytes, pack), convolve = weights.packing_for(conv, side), _prepare_packed(side, conv)

    def run(packed: int, out: int, x: int, plain: int, *leaves: Any) -> int:
        pack(packed, plain)
        return convolve(out, x, packed, *leaves)

    return with_workspace(nbytes, run)


def _applies(name: str, is_packed: bool) -> Callable[[Conv], str | None]:
    return lambda conv: _REASONS[name] if method_for(conv, is_packed) == name else None


def gradient_method_for(conv: Conv) -> str:
    times = {"pixels": costs.pixels_gradient(conv)}
    if costs.has_winograd_gradient(conv):
        times["winograd4"] = costs.winograd_gradient(conv)
    if conv.filters <= products.lanes_of(conv.dtype):
        times["planes"] = costs.planes_gradient(conv)
    return min(times, key=times.__getitem__)


def _applies_to_gradient(name: str) -> Callable[[Conv], str | None]:
    return lambda conv: _REASONS[name] if gradient_method_for(conv) == name else None


VARIANTS: dict[str, list[tuple[str, Callable[[Any], str | None], Callable[[Any], Run]]]] = {
    "conv": [
        *[(name, _applies(name, False), partial(_prepare_packing, side)) for name, side in _SIDES.items()],
        ("depthwise_planes", _applies("depthwise_planes", False), partial(depthwise.prepare, True)),
        ("planes", _applies("planes", False), planes.prepare),
    ],
    "conv_packed": [
        (name, _applies(name, True), partial(_prepare_packed, side)) for name, side in _SIDES.items()
    ],
    "conv_weight_gradient": [
        (name, _applies_to_gradient(name), module.prepare)
        for name, module in [
            ("winograd4", winograd_gradient),
            ("pixels", gradient),
            ("planes", planes_gradient),
        ]
    ],
}
