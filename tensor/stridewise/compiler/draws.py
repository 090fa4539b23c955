"""Random draws by other libraries. A replay would repeat them, so a trace that makes one is not kept."""

from __future__ import annotations

import os
import pickle
import random
from collections.abc import Set
from types import ModuleType
from typing import Any

import numpy as np

# What draws from the system, or makes a generator that may be seeded from it.
_NUMPY_SOURCES = {"default_rng", "RandomState", "SeedSequence", "PCG64", "Philox", "MT19937", "SFC64"}
_SOURCES = {
    "numpy": _NUMPY_SOURCES,
    "numpy.random": _NUMPY_SOURCES,
    "random": {"Random", "SystemRandom"},
    "os": {"urandom"},
    "secrets": {"randbits", "randbelow", "choice", "token_bytes"},
    "uuid": {"uuid4"},
}
_IMPORTED_SOURCES = (np.random.default_rng, np.random.RandomState, random.Random, os.urandom)


def is_generator(value: Any) -> bool:
    return isinstance(value, random.Random | np.random.Generator | np.random.RandomState)


def may_draw_unseen(value: Any, names: Set[str]) -> bool:
    """For something that code with these names has reached."""
    if isinstance(value, ModuleType):
        return not names.isdisjoint(_SOURCES.get(value.__name__, ()))
    return isinstance(value, random.SystemRandom) or any(value is x for x in _IMPORTED_SOURCES)


def state_of(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        return generator.getstate()
    return pickle.dumps(
        generator.get_state() if hasattr(generator, "get_state") else generator.bit_generator.state
    )
