"""Random values as a function of a counter, so that any element can be drawn by any thread."""

from __future__ import annotations

import math

from stridewise_kernels.dtypes import float32, int32, uint64
from stridewise_kernels.scalar.logarithm import log
from stridewise_kernels.scalar.trigonometric import sin
from stridewise_kernels.scalar.value import Value, sqrt


def random_bits(counter: Value, salt: Value | int = 0) -> Value:
    """The `counter`-th output of SplitMix64 (Steele, Lea and Flood), whose one cycle has 2**64 of them.

    Each salt scrambles that cycle in its own way.
    """
    z = counter.to(uint64) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 + salt
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return (z ^ z >> 31).to(counter.dtype)


def _keyed_bits(position: Value, key: Value) -> Value:
    """The key, a float64, sets both the start and the salt: two keys' runs differ even where they overlap."""
    start = random_bits(key.bits_as(uint64))
    return random_bits(start + position.to(uint64), random_bits(start))


def random_fraction(position: Value, key: Value) -> Value:
    """A float32 in [0, 1), on a grid of 2**-24."""
    return (_keyed_bits(position, key) >> 40).to(int32).to(float32) * 2.0**-24


def random_normal(position: Value, key: Value) -> Value:
    """A float32, by Box and Muller's transform. The radius has 31 bits, so the tails reach 6.66."""
    bits = _keyed_bits(position, key)
    fraction = ((bits >> 33).to(int32).to(float32) + 0.5) * 2.0**-31
    angle = (bits.to(int32).to(float32) + 0.5) * (math.pi * 2.0**-32)  # half a turn has every sine
    return sqrt(-2 * log(fraction)) * sin(angle)
