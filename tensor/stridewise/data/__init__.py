"""Datasets and loaders."""

from stridewise.data import vision
from stridewise.data.randomness import rng

__all__ = ["rng", "vision"]
