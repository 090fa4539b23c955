"""The networks that are trained, in Stridewise. Each loads the state dict of its PyTorch definition."""

from typing import Any

import stridewise as sw
from stridewise import Tensor, nn
from stridewise.nn import functional


def mlp() -> Any:
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 3))


def _two_convs(inputs: int, outputs: int) -> Any:
    layers: list[Any] = []
    for channels in (inputs, outputs):
        layers += (
            nn.Conv2d(channels, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(True),
        )
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(_two_convs, (3, 16, 32), (16, 32, 64)))
        self.bottom = _two_convs(64, 128)
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in (64, 32, 16))
        self.up = nn.ModuleList(_two_convs(2 * width, width) for width in (64, 32, 16))
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor, level: int = 0) -> Tensor:
        if level == len(self.down):
            return self.bottom(x)
        x = self.down[level](x)
        deeper = self.widen[-1 - level](self.forward(functional.max_pool2d(x, 2), level + 1))
        x = self.up[-1 - level](sw.concat([x, deeper], axis=1))
        return x if level else self.head(x)


class TransformerBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(256), nn.LayerNorm(256)
        self.qkv, self.project = nn.Linear(256, 768), nn.Linear(256, 256)
        self.feed = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(x)).view(*x.shape[:2], 3, 4, -1).permute(2, 0, 3, 1, 4)
        query, key, value = heads
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).reshape(x.shape))
        return x + self.feed(self.norm2(x))
