"""Where a sample's random numbers come from."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from stridewise import random


def rng() -> np.random.Generator:
    """The NumPy generator behind `sw.random` and the transforms.

    While a loader fetches a sample, it depends on the loader's seed, the epoch and the sample's index alone.
    """
    return random._shared._numpy


class PrivateStream:
    """Within it, this thread's `rng()` depends on `key` alone. Afterwards `was_used` tells if it drew."""

    __slots__ = ("_key", "_outer", "was_used")

    def __init__(self, *key: Any) -> None:
        self._key = key

    def __enter__(self) -> PrivateStream:
        private = random._private
        self._outer = private.key, private.generator
        private.key, private.generator = self._key, None
        return self

    def __exit__(self, *_: object) -> None:
        private = random._private
        self.was_used = private.generator is not None
        private.key, private.generator = self._outer


def seed_from(seed: Any, op: str) -> int:
    """A whole number as it is, or else one drawn from a generator, or for None from `sw.random`."""
    if seed is None or isinstance(seed, random.Generator | np.random.Generator):
        source = rng() if seed is None else getattr(seed, "_numpy", seed)
        return int(source.integers(2**63))
    if not hasattr(seed, "__index__"):
        raise TypeError(f"{op}: the seed must be a whole number or a generator, not {type(seed).__name__}")
    if seed < 0:
        raise ValueError(f"{op}: the seed can't be negative, but is {seed}")
    return operator.index(seed)
