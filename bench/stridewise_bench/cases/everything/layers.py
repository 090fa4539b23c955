"""Rows for `nn.functional`, whose spelling is PyTorch's. So is the right answer, in double precision."""

from functools import partial
from typing import Any

from stridewise_bench.cases.everything.rows import CLASSES, Row

_DTYPES = ("float32", "float64", "bfloat16")
_TOLERANCES = {"float32": 2e-4, "bfloat16": 3e-2}  # PyTorch's own float32 resizing needs the first


def _in_torch(source: str, *arrays: Any) -> Any:
    import torch

    return eval(
        source, {"xp": torch, **dict(zip("abc", map(torch.from_numpy, arrays), strict=False))}
    ).numpy()


def _layer(name: str, arguments: str = "a", operands: str = "M", label: str = "", **rest: Any) -> Row:
    source = f"xp.nn.functional.{name}({arguments})"
    options: dict[str, Any] = {"dtypes": _DTYPES, "span": (-2, 2), "tolerances": _TOLERANCES} | rest
    return Row(
        f"F.{name} {label}".strip(),
        source,
        operands,
        None,
        source,
        answer=partial(_in_torch, source),
        **options,
    )


_ACTIVATIONS = "elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu relu6 selu"
_ACTIVATIONS += " sigmoid silu softplus tanh"
_RANKS = list(enumerate("LND", 1))

LAYER_ROWS = [
    *map(_layer, _ACTIVATIONS.split()),
    _layer("gelu", "a, approximate='tanh'", label="tanh"),
    _layer("glu", "a, 0", unit=2),
    _layer("prelu", "a, b", "NC"),
    *(_layer(name, "a, dim=1") for name in ("softmax", "log_softmax", "normalize")),
    _layer("layer_norm", "a, b.shape, b, c", "MRR"),
    _layer("rms_norm", "a, b.shape, b, 1e-5", "MR"),
    _layer("group_norm", "a, 2, b, c", "NCC", unit=2),
    _layer("instance_norm", "a", "N"),
    _layer("batch_norm", "a, b, c, b, c", "NCC", span=(0.5, 2)),
    _layer("batch_norm", "a, None, None, b, c, True", "NCC", "training"),
    _layer("linear", "a, b, c[:, 0]", "SSS"),
    _layer("embedding", "b, a", "Mi"),
    _layer("one_hot", f"a, {CLASSES}", "i", dtypes=("int64",)),
    _layer("scaled_dot_product_attention", "a, b, c", "NNN"),
    *(
        _layer(f"conv{way}{n}d", "a, b, c, padding=1", f"{x}{x.lower()}C")
        for way in ("", "_transpose")
        for n, x in _RANKS
    ),
    *(
        _layer(f"{name}_pool{n}d", "a, 2", x, dtypes=_DTYPES[: 3 - (n == 3)])
        for name in ("max", "avg", "adaptive_max", "adaptive_avg")
        for n, x in _RANKS
    ),
    *(
        _layer("interpolate", f"a, scale_factor=1.5, mode={mode!r}", "N", mode)
        for mode in ("nearest", "bilinear", "bicubic", "area")
    ),
    *(_layer(f"pixel_{way}", "a, 2", "N", unit=4) for way in ("shuffle", "unshuffle")),
    *(
        _layer("pad", f"a, (1, 2, 2, 1), {mode!r}", "N", mode)
        for mode in ("constant", "reflect", "replicate", "circular")
    ),
    *(
        _layer(f"dropout{name}", "a, 0.2", x, is_checked=False)
        for name, x in [("", "M"), ("1d", "L"), ("2d", "N"), ("3d", "D")]
    ),
    *(_layer(f"{name}_loss", "a, b", "MM") for name in ("mse", "l1", "smooth_l1", "huber")),
    *(_layer(name, "a, b[:, 0]", "MI", span=(0.1, 2)) for name in ("cross_entropy", "nll_loss")),
    *(_layer(f"binary_cross_entropy{name}", "a, b", "MM", span=(0.1, 0.9)) for name in ("", "_with_logits")),
    _layer("dice_loss", "a, b", "NN", span=(0.1, 0.9), is_checked=False)._replace(
        torch="1 - ((2 * (a * b).sum((1, 2, 3)) + 1) / ((a + b).sum((1, 2, 3)) + 1)).mean()"
    ),
]
