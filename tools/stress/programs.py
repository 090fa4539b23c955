"""The tests' random compiled programs, on odd shapes, with each buffer and the arena between guard pages."""

import random

from support import arrays, programs

from .fences import odd_shape, over_seeds


def check(seed, tally):
    rng = random.Random(seed)
    programs.SHAPES = [tuple(size or 1 for size in odd_shape(rng, rng.randint(1, 3), 3000))]
    dtypes = rng.choice([["int64"], ["float32"], ["float32", "float16", "float32", "int32"]])
    programs.Program(seed, "cpu", dtypes, rng.randint(3, 10)).check()
    tally["programs"] += 1


def run(count, seed, kernels):
    arrays.GUARD_ELEMENTS = 0  # the pages stand in for them
    yield from over_seeds(check, seed, count, kernels)
