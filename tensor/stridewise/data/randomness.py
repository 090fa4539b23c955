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
    """Within it, this thread's `rng()` depends on `key` alone. It goes on where it was if entered again."""

    __slots__ = ("_key", "_outer", "generator")

    def __init__(self, *key: Any) -> None:
        self._key = key
        self.generator: np.random.Generator | None = None  # until something is drawn

    def __enter__(self) -> PrivateStream:
        private = random._private
        self._outer = private.key, private.generator
        private.key, private.generator = self._key, self.generator
        return self

    def __exit__(self, *_: object) -> None:
        private = random._private
        self.generator = private.generator
        private.key, private.generator = self._outer


def seed_for(*key: int) -> int:
    """32 bits, which is all that `np.random.seed` takes."""
    return int(np.random.SeedSequence(key).generate_state(1)[0])


def given_seed(seed: Any, generator: Any, op: str) -> int | None:
    """From whichever of the two arguments is not None."""
    if seed is not None and generator is not None:
        raise ValueError(f"{op}: give a seed or a generator, not both")
    return None if seed is None and generator is None else seed_from(generator if seed is None else seed, op)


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
