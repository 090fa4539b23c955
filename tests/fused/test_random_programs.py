"""Seeded random expressions and layouts give the bits that eager ops give."""

import random

import numpy as np
import pytest

from support.arrays import Arrangement, small
from support.fusing import Program

UNARY = ["negative", "abs", "square", "exp", "sigmoid", "sqrt", "floor"]
BINARY = ["add", "subtract", "multiply", "divide", "maximum"]
SIZES = [1, 2, 3, 5, 8, 13, 17, 33, 70, 150, 700, 1100, 5000]


def _arrangement(rng, ndim, common):
    if rng.random() < 0.8:
        return common
    steps = tuple(rng.choice([1, 1, -1, 2]) for _ in range(ndim))
    return Arrangement(tuple(rng.sample(range(ndim), ndim)), steps, rng.choice([0, 3]))


def _reduction(rng, p, node, dtype):
    """Sums are of small whole numbers, so that their order doesn't show."""
    name = rng.choice(["sum", "sum", "mean", "max", "min", "argmax"])
    if name in ("sum", "mean"):
        node = p.cast(p.cast(node, "int8"), dtype)
    return p.cast(p.reduce(name, node), dtype)


def _problem(rng, most_elements):
    """The shape, the axes and the leaves' shapes. Some aim at forms that chance would miss."""
    roll, few, some = rng.random(), rng.randint(2, 30), rng.randint(12, 90)
    if roll < 0.12 and most_elements > 50_000:
        shape, axes = (rng.randint(1024, 1500), few), [1]
    elif roll < 0.24:
        shape, axes = (2, rng.randint(2, 12), rng.randint(2, 9), few), [1, 3]
        return shape, axes, [shape, shape[2:]]
    elif roll < 0.36:
        shape = (rng.randint(4, 9), some, few)
        return shape, [2], [(shape[0], 1, few), shape[1:]]
    elif roll < 0.48 and most_elements > 50_000:
        shape = (rng.randint(192, 400), rng.randint(128, 400))
        return shape, [1], [shape, rng.choice([shape, shape[1:], (shape[0], 1)])]
    else:
        ndim = rng.randint(1, 4)
        while np.prod(shape := tuple(rng.choice(SIZES) for _ in range(ndim))) > most_elements:
            pass
        axes = [i for i in range(ndim) if rng.random() < 0.45]
    others = [tuple(1 if rng.random() < 0.4 else size for size in shape) for _ in range(rng.randint(0, 2))]
    return shape, axes, [shape, *others]


def random_program(seed, device, most_elements):
    rng = random.Random(seed)
    shape, axes, leaf_shapes = _problem(rng, most_elements)
    ndim, dtype = len(shape), rng.choice(["float32"] * 4 + ["float64", "float16", "bfloat16"])
    order = tuple(rng.sample(range(ndim), ndim)) if rng.random() < 0.4 else None
    p, common, nodes = Program(shape, axes, device), Arrangement(order), []
    for i, own in enumerate(leaf_shapes):
        own_dtype = rng.choice([dtype, dtype, "uint8", "bool"]) if i else dtype
        values = small((1,) * (ndim - len(own)) + own, own_dtype, seed + i)
        nodes.append(p.cast(p.leaf(values, _arrangement(rng, ndim, common)), dtype))
    nodes.insert(
        0, p.scalar(0.3, dtype) if rng.random() < 0.7 else p.cast(p.position(rng.randrange(ndim)), dtype)
    )
    first = nodes[1]
    nodes.append(p("subtract", first, nodes[-1 if len(nodes) > 2 else 0]))
    for _ in range(rng.randint(2, 8)):
        roll, latest = rng.random(), rng.choice(nodes[-2:])
        if roll < 0.3 and axes:
            nodes.append(_reduction(rng, p, latest, dtype))
        elif roll < 0.5:
            nodes.append(p(rng.choice(UNARY), latest))
        else:
            nodes.append(p(rng.choice(BINARY), latest, rng.choice(nodes)))
    if rng.random() < 0.3 and leaf_shapes[0] == shape:
        p.store(rng.choice(nodes[2:]), over=first)
    if axes and rng.random() < 0.5:
        nodes.append(_reduction(rng, p, nodes[-1], dtype))
    for node in {nodes[-1], rng.choice(nodes[-3:])}:
        p.store(node, _arrangement(rng, ndim, common))
    return p


@pytest.mark.parametrize("seed", range(40))
def test_random_program(seed, device):
    random_program(seed, device, 3000 if device == "emulator" else 400_000).check()
