"""The one table of ATen ops, for TorchScript and `torch.export` alike. Each module adds its rows."""

from stridewise.models.pytorch.aten import (  # noqa: F401
    attention,
    factories,
    host,
    indexing,
    layers,
    pointwise,
    products,
    recurrent,
    reductions,
    shapes,
    spatial,
)
