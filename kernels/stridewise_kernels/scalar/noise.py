"""Random bits as a function of a counter, so that any element can be drawn by any thread."""

from __future__ import annotations

from stridewise_kernels.dtypes import uint64
from stridewise_kernels.scalar.value import Value


def random_bits(counter: Value) -> Value:
    """The `counter`-th output of SplitMix64 (Steele, Lea and Flood), whose one cycle has 2**64 of them."""
    z = counter.to(uint64) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return (z ^ z >> 31).to(counter.dtype)
