"""What each network takes, and how to build it."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Network:
    definition: str
    """Its name in `definitions`."""
    shape: tuple[int, ...]
    """The shape of each input when it is exported."""
    dynamic: dict[int, str]
    """The axes that its exports leave open, and their names."""
    input_names: tuple[str, ...] = ("x",)
    published: bool = False
    """Whether it has trained weights on Hugging Face."""

    def inputs(self, shape: tuple[int, ...] | None = None, seed: int = 0) -> tuple[np.ndarray, ...]:
        """Random inputs. Each row of tokens after the first ends in some padding."""
        shape = shape or self.shape
        random = np.random.default_rng(seed)
        if self.input_names == ("x",):
            return (random.standard_normal(shape, dtype=np.float32),)
        batch, length = shape
        lengths = np.r_[length, random.integers((length + 1) // 2, length + 1, batch - 1)]
        mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
        return random.integers(1000, 30000, shape) * mask, mask


_IMAGES = {0: "batch", 2: "height", 3: "width"}
_SEQUENCES = {0: "batch", 1: "length"}
NETWORKS = {
    "mlp": Network("mlp", (2, 4), {0: "batch"}),
    "resnet18": Network("resnet18", (2, 3, 224, 224), _IMAGES, published=True),
    "unet": Network("UNet", (2, 3, 64, 96), _IMAGES),
    "mobilenet": Network("mobilenet", (2, 3, 224, 224), _IMAGES),
    "transformer": Network("TransformerBlock", (2, 16, 256), _SEQUENCES),
    "minilm": Network("minilm", (2, 16), _SEQUENCES, ("input_ids", "attention_mask"), published=True),
}


def build(name: str, *, pretrained: bool = False) -> Any:
    """The PyTorch module, in evaluation mode. Its weights are seeded, or with `pretrained` are downloaded."""
    import torch

    from stridewise_bench.networks import definitions

    network = NETWORKS[name]
    if pretrained and not network.published:
        raise ValueError(f"{name} has no pretrained weights")
    define = getattr(definitions, network.definition)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = define(pretrained) if network.published else define()
        if not pretrained:
            definitions.vary_statistics(module)
    return module.eval()
