"""Gradients of the losses that are primitives."""

from __future__ import annotations

from typing import Any

import stridewise as sw
from stridewise.ops.classes import class_loss_gradient
from stridewise.ops.elementwise import ELEMENTWISE
from stridewise.tape.table import Site, define


def _apply(name: str, *operands: Any) -> Any:
    return ELEMENTWISE[name].apply(None, *operands)


def _scores(g: Any, call: Site, ids: Any, weight: Any, *numbers: Any) -> Any:
    return class_loss_gradient(call.operands[0].plain, g, ids, weight, *numbers)


define("class_loss", "x ids weight *numbers", x=_scores)
define(
    "squared_error",
    "x y",
    x=lambda g, x, y: _apply("squared_error_gradient", g, x, y),
    y=lambda g, x, y: _apply("squared_error_gradient", g, y, x),
)
define(
    "smooth_error",
    "x y beta",
    x=lambda g, x, y, beta: _apply("smooth_error_gradient", g, x, y, beta),
    y=lambda g, x, y, beta: _apply("smooth_error_gradient", g, y, x, beta),
)
define(
    "binary_entropy",
    "x y",
    x=lambda g, x, y: _apply("binary_entropy_gradient", g, x, y),
    y=lambda g, x: g * (sw.log1p(-x) - sw.log(x)),
)
define(
    "logit_entropy",
    "x y weight",
    x=lambda g, x, y, weight: _apply("logit_entropy_gradient", g, x, y, weight),
    y=lambda g, x, weight: g * (_apply("logsigmoid", -x) - weight * _apply("logsigmoid", x)),
    weight=lambda g, x, y: -g * y * _apply("logsigmoid", x),
)
