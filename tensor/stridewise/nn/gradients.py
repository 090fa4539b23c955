"""The gradient rules of `sw.nn.functional`'s primitives. `stridewise.tape.table` explains the form."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import stridewise as sw
from stridewise.autograd.rules.products import as_rows
from stridewise.nn.functional import convolution, normalisation, padding, pooling, resampling, standardising
from stridewise.nn.functional.activations import activation_gradient
from stridewise.nn.functional.group_gradients import LEAST_PLANE, group_norm_gradients
from stridewise.ops.attention import attention_gradients
from stridewise.tape.table import RULES, Recipe, Rule, Site, define, joint, pullback, rule_for
from stridewise_kernels.scalar.table import ACTIVATIONS


def _activation(g: Any, call: Site, x: Any, *options: Any) -> Any:
    return activation_gradient(call.name, g, x, *options)


define(" ".join(ACTIVATIONS), "x *options", x=_activation)
# The next layer saves the result anyway, so the operand can go.
define("relu", "x", x=lambda g, out: activation_gradient("relu", g, out))
define(
    "leaky_relu",
    "x slope",
    x=lambda g, x, slope: activation_gradient("leaky_relu", g, x, slope),
    slope=lambda g, x: sw.where(x > 0, 0, g * x),
)
define(
    "glu",
    "x gate",
    x=lambda g, call, gate: call.primitive(None, g, gate),
    gate=lambda g, x, gate: activation_gradient("glu", g, x, gate),
)
define("dropout", "x *draw", x=lambda g, call, *draw: call.primitive(call.parameters, g, *draw))

define(
    "linear",
    "x weight bias",
    x=lambda g, weight: g @ weight if weight.ndim == 2 else g[..., None] * weight,
    weight=lambda g, call, x: (
        (as_rows(g).T if call.operands[1].ndim == 2 else g.reshape(g.size)) @ as_rows(x)
    ),
    bias=lambda g: g,
)


@joint("attention", "*operands", "out statistics")
def _attention(g: Any, call: Site, out: Any, statistics: Any, *operands: Any) -> Any:
    """A mask that needs a gradient never gets here: that attention is composed of other ops."""
    return attention_gradients(call.parameters, g, (out, statistics), *operands)


def _define_convolution(family: str, is_transposed: bool) -> None:
    for_input = partial(convolution.conv_input_gradient, is_transposed=is_transposed)
    for_weight = partial(convolution.conv_weight_gradient, is_transposed=is_transposed)
    define(
        family,
        "x weight bias",
        x=lambda g, call, weight: for_input(g, weight, call.operands[0].shape, call.parameters),
        weight=lambda g, call, x: for_weight(g, x, call.operands[1].shape, call.parameters),
        bias=lambda g: g.sum((0, *range(2, g.ndim))),
    )


_define_convolution("conv", False)
_define_convolution("conv_transpose", True)


def _to_peaks(g: Any, call: Site, indices: Any) -> Any:
    return pooling.max_pool_gradient(call.parameters, g, indices, call.operands[0].shape)


define("max_pool_with_indices", "x", "out indices", x=_to_peaks)
# The layer before has usually saved x, so finding the indices again keeps nothing more alive.
define(
    "max_pool",
    "x",
    x=lambda g, call, x: _to_peaks(g, call, pooling.max_pool_with_indices(call.parameters, x)[1]),
)
define(
    "avg_pool", "x", x=lambda g, call: pooling.avg_pool_gradient(call.parameters, g, call.operands[0].shape)
)
define(
    "resample",
    "x",
    x=lambda g, call: resampling.resample_gradient(call.parameters, g, call.operands[0].shape),
)
define("constant_pad", "x value", x=lambda g, call: padding.constant_pad_gradient(call.parameters, g))


@joint("layer_norm rms_norm group_norm", "x weight bias")
def _norm(g: Any, call: Site, x: Any, weight: Any) -> Any:
    wants_weights = any(call.needs[1:])
    if call.name == "group_norm" and x.size and math.prod(x.shape[2:]) >= LEAST_PLANE:
        return group_norm_gradients(call.parameters, g, x, weight, wants_weights)
    return standardising.norm_gradients(call.name, call.parameters, g, x, weight, wants_weights)


@joint("batch_norm_training", "x weight bias", "out mean variance")
def _batch_norm(g: Any, call: Site, x: Any, weight: Any, mean: Any) -> Any:
    return standardising.batch_norm_gradients(call.parameters[1], g, x, weight, mean)


define(
    "batch_norm",
    "x mean variance weight bias",
    x=lambda g, call, variance, weight: call.primitive(call.parameters, g, 0.0, variance, weight, -0.0),
    weight=lambda g, call, x, mean, variance: (
        g * call.primitive(call.parameters, x, mean, variance, 1.0, -0.0)
    ),
    bias=lambda g: g,
)
define("log_softmax", "x", x=lambda g, call, out: normalisation.log_softmax_gradient(call.parameters, g, out))
define("normalize", "x", x=lambda g, call, x: normalisation.normalize_gradient(call.parameters, g, x))


def _loss_total(site: Site) -> Recipe:
    """The terms' own rule, through which the total's gradient broadcasts."""
    name, reducer = site.parameters
    recipe, share = rule_for(name, ()).recipe(site), 1 / site.operands[0].size
    if reducer == "sum":
        return recipe
    return recipe._replace(pullback=pullback(site, lambda g, saved: recipe.pullback.run(g * share, saved)))


RULES["loss_total"] = Rule(_loss_total)


def _through_dice(g: Any, call: Site, score: Any, total: Any, to_total: Any, to_common: Any) -> Any:
    """`to_total` and `to_common` are an operand's slopes of the terms of Σ(x + y) and of Σxy."""
    shape = [1 if axis in call.parameters else size for axis, size in enumerate(call.operands[0].shape)]
    factor = (g / total).reshape(shape)
    return to_total * (factor * score.reshape(shape)) - to_common * (2 * factor)


define(
    "dice_loss",
    "x y weight smooth",
    "out score total",
    x=lambda g, call, score, total, y, weight: _through_dice(g, call, score, total, weight, y * weight),
    y=lambda g, call, score, total, x, weight: _through_dice(g, call, score, total, weight, x * weight),
    weight=lambda g, call, score, total, x, y: _through_dice(g, call, score, total, x + y, x * y),
)
