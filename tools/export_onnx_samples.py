"""Writes tests/models/onnx_files: small models from both of PyTorch's ONNX exporters, with its answers."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional as F

FOLDER = Path(__file__).parents[1] / "tests" / "models" / "onnx_files"


class Convolutional(nn.Module):
    """A little of ResNet, MobileNet and U-Net."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.block = nn.Sequential(
            nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(), nn.Conv2d(8, 8, 1)
        )
        self.up = nn.ConvTranspose2d(8, 4, 2, stride=2)
        self.head = nn.Linear(20, 5)
        self.stem[1].running_mean.normal_()

    def forward(self, image):
        skip = self.stem(image)
        low = F.max_pool2d(skip, 3, 2, 1)
        low = F.relu6(low + self.block(low))
        features = torch.cat([skip, self.up(low), F.interpolate(low, scale_factor=2, mode="bilinear")], 1)
        return self.head(F.adaptive_avg_pool2d(features, 1).flatten(1))


class Decoder(nn.Module):
    """One transformer layer with a cache of keys and values."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(30, 16), nn.Embedding(20, 16)
        self.norm, self.qkv = nn.LayerNorm(16), nn.Linear(16, 48)
        self.feed = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 16))
        nn.init.normal_(self.norm.weight)
        nn.init.normal_(self.norm.bias)

    def forward(self, tokens, keys, values):
        (batch, length), past = tokens.shape, keys.shape[2]
        positions = torch.arange(past, past + length)
        x = self.tokens(tokens) + self.positions(positions)
        q, k, v = (
            y.reshape(batch, length, 2, 8).transpose(1, 2) for y in self.qkv(self.norm(x)).split(16, 2)
        )
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        visible = torch.arange(past + length) <= positions[:, None]
        mixed = F.scaled_dot_product_attention(q, keys, values, visible)
        return self.feed(x + mixed.transpose(1, 2).reshape(batch, length, 16)), keys, values


def decoder_inputs(batch: int, length: int, past: int) -> tuple[torch.Tensor, ...]:
    return torch.randint(30, (batch, length)), torch.randn(batch, 2, past, 8), torch.randn(batch, 2, past, 8)


def write(name: str, module: nn.Module, example: tuple, test: tuple, axes: dict, old_opset: int) -> None:
    with torch.no_grad():
        answers = module.eval()(*test)
    answers = answers if isinstance(answers, tuple) else (answers,)
    arrays = dict(zip(axes, test, strict=True)) | {f"answer{i}": y for i, y in enumerate(answers)}
    np.savez(FOLDER / f"{name}.npz", **{key: x.numpy() for key, x in arrays.items()})
    names = {"input_names": list(axes), "output_names": [f"answer{i}" for i in range(len(answers))]}
    old = FOLDER / f"{name}-traced.onnx"
    torch.onnx.export(module, example, old, dynamo=False, opset_version=old_opset, dynamic_axes=axes, **names)
    model = torch.onnx.export(module, example, dynamic_shapes=list(axes.values()), **names).model_proto
    graph = model.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.ClearField("metadata_props")  # stack traces, which are most of the file
    side = FOLDER / f"{name}-dynamo.onnx.data"
    side.unlink(missing_ok=True)
    onnx.save(model, side.with_suffix(""), save_as_external_data=True, location=side.name, size_threshold=256)


if __name__ == "__main__":
    torch.manual_seed(0)
    images = (torch.randn(2, 3, 12, 16),), (torch.randn(3, 3, 10, 6),)
    write("cnn", Convolutional(), *images, {"image": {0: "batch", 2: "height", 3: "width"}}, 11)
    cache = {0: "batch", 2: "past"}
    axes = {"tokens": {0: "batch", 1: "length"}, "keys": cache, "values": cache}
    write("decoder", Decoder(), decoder_inputs(2, 3, 4), decoder_inputs(3, 5, 2), axes, 14)
