"""Modules that use what TorchScript has besides tensor ops. Importing this needs PyTorch."""

import math
from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Result(NamedTuple):
    total: Tensor
    trips: int


class Mode(Enum):
    SCALE = 1
    SHIFT = 2


class Counter:
    def __init__(self, start: int):
        self.count = start

    def next(self) -> int:
        self.count += 1
        return self.count


def doubled(x: Tensor, times: int = 2) -> tuple[Tensor, int]:
    return x * times, times + 1


class Branches(nn.Module):
    """On values, on shapes, on optional inputs, and to an exception."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"in": nn.Linear(4, 4), "a-b": nn.Linear(4, 4)})
        self.mode = Mode.SHIFT

    def forward(self, x: Tensor, offset: Tensor | None = None, times: int = 2):
        if x.dim() != 2:
            raise ValueError(f"expected 2 axes, not {x.dim()} (é)")
        assert times > 0, "times must be positive"
        for layer in self.layers.values():
            x = layer(x) if x.sum() > 0 else x - 1
        if offset is not None and times > 1:
            x = x + offset
        if self.mode == Mode.SHIFT:
            x = x + self.mode.value
        if x.size(0) == 1:
            return x[0]
        return doubled(x, times)[0]


class Loops(nn.Module):
    def forward(self, x: Tensor) -> Result:
        trips = 0
        while x.abs().sum() < 1000:
            x, trips = x * 2, trips + 1
            if trips % 2 == 1:
                continue
            x += 1
            if trips >= 8:
                break
        rows = torch.zeros_like(x)
        for i in range(x.size(0) - 1, -1, -1):
            rows[i] = x[i] + i
            if i > 5:
                return Result(rows, -1)
        for row in x:
            rows += row
        return Result(rows, trips)


class Containers(nn.Module):
    scales: dict[str, Tensor]

    def __init__(self):
        super().__init__()
        self.scales, self.widths, self.pair = (
            {"a": torch.tensor([2.0]), "b": torch.tensor(3.0)},
            [1, 3],
            (1.5, "x"),
        )

    def forward(self, parts: list[Tensor], extra: dict[str, Tensor]):
        with torch.no_grad():
            x = torch.cat(parts, 1).fill_diagonal_(7)
        stack = [x * scale for scale in self.scales.values()]
        stack += x.split(self.widths, 1)
        alias = stack
        alias.insert(0, x + self.pair[0])
        stack[-1], last = stack.pop(), stack[1:3]
        named = {key.upper(): value + 1 for key, value in extra.items()}
        named["sum"] = torch.stack(last).sum(0)
        if "GONE" in named:
            named["was"] = named.pop("GONE")
        del named["KEPT"]
        counter = Counter(len(stack))
        counter.next()
        values: list[float] = x[0].tolist()
        numbers = (
            math.sqrt(x.numel()),
            math.log(x.size(1), 2),
            2 ** x.size(1),
            7 // 2 + x.size(1) / 8,
            max(self.widths),
            min(2.5, 3.0),
            math.floor(-1.5),
        )
        return stack, named, counter.next(), numbers, values, x.shape[:1] + self.widths, None


class Writes(nn.Module):
    """Its writes would reach the input, and show through aliases that a branch or a list makes."""

    def forward(self, x: Tensor):
        first = x[0]
        x.relu_()
        fresh = x + 1
        either = fresh if x.size(0) > 2 else fresh + 0
        either.mul_(2)
        kept = [x * 3]
        state = x * 1
        for _ in range(2):
            kept.append(state)
            state.add_(1)
        kept[0].view(-1)[0] = -1.0
        return first, fresh, kept


class WritesAcrossBranches(nn.Module):
    """Branches on values cut it into parts that are compiled apart, which aliases must survive."""

    def forward(self, x: Tensor, scale: float):
        base = x * scale
        row, parts = base[0], [x + 1, x + 2]
        if x.sum() > 0:
            row.add_(10)
            parts[0] = x - 5
        column = base[:, 1]
        if x.min() > 0:
            base.mul_(2)
        return base, row, column, parts


class Layers(nn.Module):
    """Scripting keeps all of the checks and branches of PyTorch's own layers."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            *(
                nn.Conv2d(3, 4, 3, padding=1, padding_mode="replicate"),
                nn.BatchNorm2d(4),
                nn.ReLU(inplace=True),
            ),
            *(
                nn.MaxPool2d(2),
                nn.Upsample(scale_factor=2, mode="bilinear"),
                nn.GroupNorm(2, 4),
                nn.Hardswish(True),
            ),
            *(nn.ConvTranspose2d(4, 8, 2, 2), nn.InstanceNorm2d(8), nn.Dropout2d(), nn.AdaptiveAvgPool2d(2)),
            nn.Flatten(2),
        )
        self.embedding, self.norm = nn.Embedding(5, 8), nn.LayerNorm(8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
        self.decoder = nn.TransformerDecoderLayer(8, 2, 16, batch_first=True)
        self.lstm = nn.LSTM(8, 3, batch_first=True)

    def forward(self, x: Tensor, padding: Tensor):
        tokens = self.norm(self.image(x).transpose(1, 2) + self.embedding(torch.arange(4)))
        return (
            self.attention(tokens, tokens, tokens),
            self.encoder(tokens),
            self.encoder(tokens, src_key_padding_mask=padding),
            self.decoder(tokens, tokens[:, :3], tgt_key_padding_mask=padding),
            self.lstm(F.normalize(tokens, dim=-1))[0],
        )
