"""Layers without parameters. Most only hold a function's options, and are made from its signature."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from stridewise.dispatch import as_tensor
from stridewise.nn import functional as F
from stridewise.nn.functional.mapped import per_axis
from stridewise.nn.module import Module
from stridewise.tensor import Tensor

_BUFFERS = ("weight", "pos_weight")
_KEYWORD = inspect.Parameter.POSITIONAL_OR_KEYWORD


class _Options(Module):
    """The options are attributes, which each call reads. A dropout is also told whether it is training."""

    __signature__: ClassVar[inspect.Signature]
    _function: ClassVar[Callable[..., Any]]
    _passed: ClassVar[tuple[str, ...]]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        try:
            options = self.__signature__.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        options.apply_defaults()
        for name, value in options.arguments.items():
            if name in _BUFFERS:
                self.register_buffer(name, None if value is None else as_tensor(value))
            else:
                setattr(self, name, value)

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        own = self.__dict__
        for name in self._passed:
            keywords[name] = own[name]
        return self._function(*inputs, **keywords)


def _layer(name: str, function: Callable[..., Any], order: str | None = None, summary: str = "") -> Any:
    """`order` names the constructor's options, if they are not all of the function's in its own order."""
    taken = inspect.signature(function).parameters
    names = [n for n in taken if n not in ("input", "target", "training")] if order is None else order.split()
    members = {
        "__signature__": inspect.Signature([taken[option].replace(kind=_KEYWORD) for option in names]),
        "__module__": "stridewise.nn",
        "__doc__": summary or f"`functional.{function.__name__}` as a layer.",
        "_function": staticmethod(function),
        "_passed": (*names, *["training"] * ("training" in taken)),
    }
    return type(name, (_Options,), members)


def _flatten(input: Any, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    return as_tensor(input).flatten(start_dim, end_dim)


def _unflatten(input: Any, dim: int, unflattened_size: Any) -> Tensor:
    x = as_tensor(input)
    return x.reshape(*x.shape[:dim], *unflattened_size, *x.shape[dim:][1:])


def _pad(mode: str, rank: int, input: Any, padding: Any) -> Tensor:
    return F.pad(input, per_axis(padding, 2 * rank, "pad", "padding"), mode)


def _pad_with(rank: int, input: Any, padding: Any, value: float) -> Tensor:
    return F.pad(input, per_axis(padding, 2 * rank, "pad", "padding"), "constant", value)


class Identity(Module):
    """Returns its input, whatever it was constructed with."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


_SAME_NAMED = """ReLU ReLU6 GELU SiLU Hardswish Hardsigmoid Hardtanh Sigmoid Tanh ELU SELU Softplus Mish GLU
    LogSigmoid Dropout Dropout1d Dropout2d Dropout3d"""
_PAD_MODES = {"Zero": "constant", "Reflection": "reflect", "Replication": "replicate", "Circular": "circular"}
_WINDOW = "kernel_size stride padding"

_LAYERS = [
    Identity,
    *(_layer(name, getattr(F, name.lower())) for name in _SAME_NAMED.split()),
    _layer("LeakyReLU", F.leaky_relu),
    _layer("Softmax", F.softmax, "dim"),
    _layer("LogSoftmax", F.log_softmax, "dim"),
    _layer("Flatten", _flatten, None, "Merges the axes from `start_dim` to `end_dim`."),
    _layer("Unflatten", _unflatten, None, "Splits an axis into several."),
    _layer("Upsample", F.interpolate, "size scale_factor mode align_corners recompute_scale_factor"),
    _layer("PixelShuffle", F.pixel_shuffle),
    _layer("PixelUnshuffle", F.pixel_unshuffle),
    _layer("MSELoss", F.mse_loss, "size_average reduce reduction"),
    _layer("L1Loss", F.l1_loss, "size_average reduce reduction"),
    _layer("SmoothL1Loss", F.smooth_l1_loss),
    _layer("HuberLoss", F.huber_loss, "reduction delta"),
    _layer("NLLLoss", F.nll_loss),
    _layer("CrossEntropyLoss", F.cross_entropy),
    _layer("BCELoss", F.binary_cross_entropy),
    _layer("BCEWithLogitsLoss", F.binary_cross_entropy_with_logits),
    _layer("DiceLoss", F.dice_loss),
]
for _rank in (1, 2, 3):
    _LAYERS += [
        _layer(
            f"MaxPool{_rank}d",
            getattr(F, f"max_pool{_rank}d"),
            f"{_WINDOW} dilation return_indices ceil_mode",
        ),
        _layer(f"AvgPool{_rank}d", getattr(F, f"avg_pool{_rank}d")),
        _layer(f"AdaptiveMaxPool{_rank}d", getattr(F, f"adaptive_max_pool{_rank}d")),
        _layer(f"AdaptiveAvgPool{_rank}d", getattr(F, f"adaptive_avg_pool{_rank}d")),
        _layer(f"ConstantPad{_rank}d", partial(_pad_with, _rank), None, "`functional.pad` with a value."),
        *(
            _layer(
                f"{kind}Pad{_rank}d", partial(_pad, mode, _rank), None, f"`functional.pad` in mode {mode!r}."
            )
            for kind, mode in _PAD_MODES.items()
        ),
    ]

PLAIN_LAYERS = {layer.__name__: layer for layer in _LAYERS}
