"""Writes the small PyTorch files in tests/models/pytorch_samples, and what PyTorch computes with them.

Run it from the repository's root, with PyTorch installed.
"""

import json
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

sys.path.insert(0, "tests")
from support import torch_scripts as scripts

FOLDER = Path("tests/models/pytorch_samples")


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.Linear(3, 2)
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, image):
        x = self.norm(self.conv(image))
        x += image
        x = F.max_pool2d(x.relu_(), 2)
        return self.head(x.view(x.size(0), 3, -1).mean(2))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.qkv = nn.Embedding(10, 8), nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, ids, mask):
        x = self.norm(self.embedding(ids))
        q, k, v = self.qkv(x).view(x.size(0), x.size(1), 3, 2, x.size(2) // 2).permute(2, 0, 3, 1, 4).unbind()
        attended = F.scaled_dot_product_attention(q, k, v, (1.0 - mask[:, None, None]) * -1e4)
        return F.gelu(attended.transpose(1, 2).flatten(2)), x * mask[..., None]


class Control(nn.Module):
    def forward(self, x):
        y = torch.cond(x.sum() > 0, lambda a: a + 1, lambda a: a * 2, (x,))
        (grown,) = torch.while_loop(lambda a: a.abs().sum() < 50, lambda a: (a * 2,), (y,))
        return {"chosen": y, "rest": [grown]}


class Unsupported(nn.Module):
    def forward(self, x):
        return x.lgamma() + x.lgamma().digamma() + x.scatter(0, x.long(), 1.0, reduce="add")


def without_sources(value):
    if isinstance(value, dict):
        return {key: {} if key == "metadata" else without_sources(item) for key, item in value.items()}
    return list(map(without_sources, value)) if isinstance(value, list) else value


def shrink(path):
    """Drops the stack traces, which name this machine's folders, and compresses the rest."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if "debug_pkl" not in name}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            if name.endswith("model.json"):
                data = json.dumps(without_sources(json.loads(data)))
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


def tokens(batch, length):
    return torch.randint(10, (batch, length)), (
        torch.arange(length) < length - torch.arange(batch)[:, None]
    ).long()


def models():
    """Each file's name, what to save in it, and the inputs of some calls."""
    cnn, image, images = Cnn().eval(), (torch.randn(2, 3, 8, 6),), [(torch.randn(1, 3, 6, 10),)]
    sizes = [{0: Dim("batch", max=16), 2: 2 * Dim("rows", min=3, max=32), 3: Dim.DYNAMIC}]
    yield "cnn.pt", torch.jit.trace(cnn, image), images
    yield "cnn-frozen.pt", torch.jit.freeze(torch.jit.script(cnn)), images
    yield "cnn.pt2", (exported := torch.export.export(cnn, image, dynamic_shapes=sizes)), images
    yield "cnn-decomposed.pt2", exported.run_decompositions(), images
    encoder, sentences, sizes = Encoder().eval(), [tokens(3, 5)], [{0: Dim("batch"), 1: Dim("length")}] * 2
    yield "encoder.pt", torch.jit.trace(encoder, tokens(2, 4)), sentences
    yield "encoder.pt2", torch.export.export(encoder, tokens(2, 4), dynamic_shapes=sizes), sentences
    signs = [(torch.rand(3, 4),), (-torch.rand(3, 4),)]
    yield "control.pt2", torch.export.export(Control(), signs[0]), signs
    yield "branches.pt", torch.jit.script(scripts.Branches()), [*signs, (*signs[0], torch.rand(4))]
    yield "loops.pt", torch.jit.script(scripts.Loops()), [signs[0], (signs[0][0] * 1e4,)]
    yield "writes.pt", torch.jit.script(scripts.Writes()), [(torch.randn(3, 4),)]
    yield "writes-apart.pt", torch.jit.script(scripts.WritesAcrossBranches()), [(*x, 2.0) for x in signs]
    yield "unsupported.pt", torch.jit.script(Unsupported()), []


def checkpoint():
    """tests/interop/test_pytorch_checkpoints.py says what each entry must be."""
    grid = torch.arange(12.0).view(3, 4)
    layer = nn.Linear(4, 3, bias=False)
    layer.weight.data = grid
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
    return {
        "model": layer.state_dict(),
        "views": [grid.t(), grid[1:, ::2], grid[2, 3], grid[0].expand(2, 4), grid[:0], nn.Parameter(grid[0])],
        "dtypes": {name: torch.tensor([0, 1, 100]).to(getattr(torch, name)) for name in names.split()},
        "plain": (7, 2**70, 0.5, "é", None, True, b"\xff", {1, 2}, 1j, {(0, "a"): []}),
        "torch": (grid.shape, torch.float16, torch.device("cuda:1")),
        "numpy": (np.float64(0.25), np.arange(6, dtype=np.int16).reshape(2, 3).T),
    }


def main():
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    FOLDER.mkdir(parents=True, exist_ok=True)
    calls = {}
    for name, model, inputs in models():
        is_exported = name.endswith(".pt2")
        (torch.export.save if is_exported else torch.jit.save)(model, FOLDER / name)
        shrink(FOLDER / name)
        run = model.module() if is_exported else model
        for number, given in enumerate(inputs):
            result = run(*(x.clone() if torch.is_tensor(x) else x for x in given))
            for side, values in (("in", given), ("out", torch.utils._pytree.tree_leaves(result))):
                for i, x in enumerate(values):
                    calls[f"{name} {number} {side} {i}"] = x.detach().numpy() if torch.is_tensor(x) else x
    np.savez_compressed(FOLDER / "calls.npz", **calls)
    unsigned = {
        name: torch.tensor([0, 1, 100], dtype=getattr(torch, name)) for name in ("uint16", "uint32", "uint64")
    }
    torch.save(checkpoint() | {"unsigned": unsigned}, FOLDER / "checkpoint.pth")
    torch.save(checkpoint(), FOLDER / "legacy.pth", _use_new_zipfile_serialization=False)
    torch.save(checkpoint(), FOLDER / "protocol-4.pth", pickle_protocol=4)
    torch.save(nn.Linear(2, 2), FOLDER / "whole-model.pth")


if __name__ == "__main__":
    main()
