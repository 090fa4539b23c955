"""The rows of the table of ops, a family to a file."""

from stridewise.models.onnx.ops import (  # noqa: F401
    attention,
    elementwise,
    indexing,
    layers,
    quantised,
    reductions,
    resizing,
    sequences,
    shapes,
    windows,
)
from stridewise.models.onnx.table import OPS

__all__ = ["OPS"]
