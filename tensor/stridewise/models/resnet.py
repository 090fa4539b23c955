"""ResNet-18 or 34 from a state dict with torchvision's and timm's names. `stridewise classify` runs it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from stridewise import constants
from stridewise.device import Device
from stridewise.models.contracts import Contract
from stridewise.models.model import Model
from stridewise.models.program import Block, Input, Program, Step
from stridewise.nn import functional as F
from stridewise.tensor import Tensor


def _forward(weights: Mapping[str, Tensor], x: Tensor) -> Tensor:
    def normed_conv(x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        filters = weights[f"{conv}.weight"]
        mean, variance, scale, shift = (
            weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")
        )
        return F.batch_norm(
            F.conv2d(x, filters, None, stride, filters.shape[-1] // 2), mean, variance, scale, shift
        )

    x = F.max_pool2d(F.relu(normed_conv(x, "conv1", "bn1", 2)), 3, 2, 1)
    for block in sorted(
        name.removesuffix(".conv2.weight") for name in weights if name.endswith(".conv2.weight")
    ):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        skip = x if stride == 1 else normed_conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = F.relu(normed_conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        x = F.relu(normed_conv(x, f"{block}.conv2", f"{block}.bn2") + skip)
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def resnet(state: Mapping[str, Tensor], device: Device) -> Model:
    weights = {name: constants.frozen(x.to(device, copy=True)) for name, x in state.items()}
    body = Block(["images"], [Step("ResNet", partial(_forward, weights), ["images"], ["logits"])], ["logits"])
    contract = Contract("float32", ("batch", 3, "height", "width"))
    return Model(Program([Input("images", contract)], {}, body, format="ResNet"), device)
