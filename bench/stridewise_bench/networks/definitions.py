"""The networks, in PyTorch."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 3))


def _normalised_conv(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normalised_conv(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = _normalised_conv(outputs, outputs, 3)
        self.downsample = nn.Sequential(*(_normalised_conv(inputs, outputs, 1, stride) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


class ResNet18(nn.Module):
    """Its parameters have the names that published checkpoints use."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normalised_conv(3, 64, 7, 2)
        self.layer1 = nn.Sequential(Residual(64, 64, 1), Residual(64, 64, 1))
        self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Residual(width // 2, width, 2), Residual(width, width, 1))
            for width in (128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


def _two_convs(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *_normalised_conv(inputs, outputs, 3),
        nn.ReLU(True),
        *_normalised_conv(outputs, outputs, 3),
        nn.ReLU(True),
    )


class UNet(nn.Module):
    """Three levels, so height and width are multiples of 8."""

    def __init__(self, width: int = 16, classes: int = 2) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width]
        self.down = nn.ModuleList(map(_two_convs, [3, *widths], widths))
        self.bottom = _two_convs(4 * width, 8 * width)
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in reversed(widths))
        self.up = nn.ModuleList(_two_convs(2 * w, w) for w in reversed(widths))
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skipped = []
        for down in self.down:
            skipped.append(down(x))
            x = functional.max_pool2d(skipped[-1], 2)
        x = self.bottom(x)
        for widen, up in zip(self.widen, self.up, strict=True):
            x = up(torch.cat([skipped.pop(), widen(x)], 1))
        return self.head(x)


class InvertedResidual(nn.Module):
    """Expand, filter each channel, optionally gate the channels, and project."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, gated: bool) -> None:
        super().__init__()
        wide = 4 * inputs
        activation = nn.Hardswish if gated else nn.ReLU6
        self.filter = nn.Sequential(
            *_normalised_conv(inputs, wide, 1),
            activation(inplace=True),
            *_normalised_conv(wide, wide, size, stride, groups=wide),
            activation(inplace=True),
        )
        self.gate = None
        if gated:
            squeeze = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, inputs, 1), nn.ReLU()]
            self.gate = nn.Sequential(*squeeze, nn.Conv2d(inputs, wide, 1), nn.Hardsigmoid())
        self.project = nn.Sequential(*_normalised_conv(wide, outputs, 1))
        self.residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y = self.filter(x)
        if self.gate is not None:
            y = y * self.gate(y)
        y = self.project(y)
        return x + y if self.residual else y


def mobilenet() -> nn.Module:
    blocks = [(16, 24, 3, 2, False), (24, 24, 3, 1, False), (24, 40, 5, 2, True), (40, 40, 5, 1, True)]
    blocks += [(40, 80, 3, 2, False), (80, 80, 3, 1, False), (80, 160, 5, 2, True), (160, 160, 5, 1, True)]
    return nn.Sequential(
        *_normalised_conv(3, 16, 3, 2),
        nn.Hardswish(),
        *(InvertedResidual(*block) for block in blocks),
        *_normalised_conv(160, 640, 1),
        nn.Hardswish(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(640, 1000),
    )


class TransformerBlock(nn.Module):
    """Causal self-attention and a GELU layer, each after a layer norm."""

    def __init__(self, width: int = 256, heads: int = 4) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        q, k, v = (
            self.qkv(self.norm1(x)).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()
        )
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).reshape(batch, length, width))
        return x + self.feed(self.norm2(x))


class TokenEncoder(nn.Module):
    """A `transformers` encoder with positional inputs and one output, its last hidden state."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state


def minilm(pretrained: bool) -> nn.Module:
    from transformers import BertConfig, BertModel

    if pretrained:
        encoder = BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", add_pooling_layer=False)
    else:
        config = BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        encoder = BertModel(config, add_pooling_layer=False)
    return TokenEncoder(encoder)


def resnet18(pretrained: bool) -> nn.Module:
    network = ResNet18()
    if pretrained:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        network.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return network


def vary_statistics(network: nn.Module) -> None:
    """Give batch norms values like trained ones: a fresh one is the identity, which would hide its faults."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.8, 1.6)
            nn.init.uniform_(layer.running_var, 0.3, 1.0)
            nn.init.normal_(layer.bias, std=0.1)
            nn.init.normal_(layer.running_mean, std=0.1)
