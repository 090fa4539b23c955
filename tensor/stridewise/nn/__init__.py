"""Neural networks, under PyTorch's names."""

from stridewise.nn import functional

__all__ = ["functional"]
