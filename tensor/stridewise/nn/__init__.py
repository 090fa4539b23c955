"""Neural networks, under PyTorch's names."""

from typing import TYPE_CHECKING, Any

from stridewise.nn import functional, init, utils
from stridewise.nn.containers import ModuleDict, ModuleList, Sequential
from stridewise.nn.layers.norms import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    RMSNorm,
)
from stridewise.nn.layers.plain import PLAIN_LAYERS
from stridewise.nn.layers.transformer import MultiheadAttention, TransformerEncoder, TransformerEncoderLayer
from stridewise.nn.layers.weighted import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    ConvTranspose3d,
    Embedding,
    Linear,
    PReLU,
)
from stridewise.nn.module import Module
from stridewise.nn.parameter import Parameter

globals().update(PLAIN_LAYERS)

__all__ = ["Module", "ModuleDict", "ModuleList", "Parameter", "Sequential", "functional", "init", "utils"]
__all__ += sorted(
    name
    for name, x in globals().items()
    if isinstance(x, type) and issubclass(x, Module) and name not in __all__
)

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """The layers that are made from a table."""
