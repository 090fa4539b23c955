"""Neural networks, under PyTorch's names."""

from stridewise.nn import functional, utils

__all__ = ["functional", "utils"]
