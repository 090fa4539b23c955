"""Seeded random programs over views, elementwise ops, reductions, products and writes."""

import math
import random

import numpy as np

import stridewise as sw
from support.arrays import Arrangement, assert_same, guarded

SHAPES = [(4, 6), (6, 4), (2, 3, 4), (6, 6), (12,), (3, 1, 8), (2, 2, 3, 2), (18, 40), (), (1, 1), (5, 5, 5)]
_MOST_ELEMENTS = 4000


def _whole(x):
    """Small whole numbers, whose sums don't depend on their order."""
    if x.dtype.kind in "biu":
        return x
    return sw.round(sw.clip(sw.where(sw.isnan(x), 0, x), -4, 4))


def _axes(rng, x):
    return tuple(rng.sample(range(x.ndim), rng.randint(1, x.ndim))) if x.ndim and rng.random() < 0.8 else None


def _view(rng, x):
    order, axis = rng.sample(range(x.ndim), x.ndim), rng.randrange(max(x.ndim, 1))
    cuts = [slice(None), slice(None), slice(1, None), slice(-1), slice(0, None, 2), slice(None, None, -1), -1]
    steps = tuple(rng.choice(cuts) for _ in x.shape)
    part = rng.choice([n for n in range(1, 13) if x.size % n == 0])
    return rng.choice(
        [
            lambda x: sw.permute_dims(x, order),
            lambda x: x[steps],
            lambda x: x.reshape(part, -1),
            lambda x: x.reshape(-1, 2, part),
            lambda x: x.reshape(-1),
            lambda x: sw.expand_dims(x, axis),
            lambda x: sw.broadcast_to(x, (3, *x.shape)),
            lambda x: x.unfold(axis, 2, 1),
            lambda x: x.diagonal(),
            lambda x: x.contiguous(),
        ]
    )


def _unary(rng, dtypes):
    number, dtype = rng.choice([2, 3, -1] + [0.3, -1.7] * (len(dtypes) > 1)), rng.choice(dtypes)
    ops = [
        lambda x: x * number,
        lambda x: number - x,
        lambda x: x.astype(dtype),
        sw.abs,
        sw.tril,
        sw.Tensor.clone,
    ]
    ops += [lambda x: x + sw.arange(x.shape[-1], dtype=x.dtype, device=x.device), lambda x: sw.roll(x, 1, -1)]
    shift, amounts = rng.choice([-2, -1, 1]), [rng.randint(-1, 2) for _ in range(rng.choice([2, 4]))]
    ops += [
        lambda x: sw.roll(x, shift, 0) - sw.roll(x, -1, -1) + x,
        lambda x: sw.nn.functional.pad(x, amounts, value=3),
        lambda x: sw.cumulative_sum(_whole(x), axis=-1),
        lambda x: sw.zeros_like(x).add_(x),
    ]
    if len(dtypes) > 1:
        ops += [sw.exp, sw.tanh, lambda x: x / 3, lambda x: x**2]
    return rng.choice(ops)


def _binary(rng):
    return rng.choice(
        [sw.add, sw.subtract, sw.multiply, sw.maximum] * 3
        + [
            lambda a, b: sw.where(a < b, a, b + 1),
            lambda a, b: sw.concat([a, b], axis=-1),
            lambda a, b: _whole(a) @ _whole(b),
            lambda a, b: sw.concat([a * 2, b])[1:] + 1,
            lambda a, b: sw.stack([a, b - 1], axis=-1) * 2,
            lambda a, b: sw.vecdot(_whole(a), _whole(b)),
            lambda a, b: sw.einsum("...i,...j->...ji", a, b),
            lambda a, b: sw.einsum("...ik,...jk->...ij", _whole(a), _whole(b)) + a[..., :1],
            lambda a, b: sw.maximum(_whole(a) @ _whole(b).mT - 1, 0),
        ]
    )


def _reduction(rng, x):
    axes, keepdims = _axes(rng, x), rng.random() < 0.7
    function = rng.choice([sw.sum, sw.sum, sw.max, sw.min, sw.argmax])
    then = rng.choice([None, sw.subtract, sw.equal])

    def reduce(x):
        result = function(_whole(x) if function is sw.sum else x, axis=axes, keepdims=keepdims or bool(then))
        return then(x, result) if then else result

    return reduce


def _write(rng, x):
    view = _view(rng, x) if rng.random() < 0.5 else lambda x: x
    return rng.choice(
        [
            lambda a, b: view(a).add_(b),
            lambda a, b: view(a).copy_(b),
            lambda a, b: view(a).mul_(2),
            lambda a, b: (view(c := a + b).fill_(1), c)[1],
            lambda a, b: a.masked_fill_(a < b, 1),
            lambda a, b: sw.subtract(b, view(a), out=a),
        ]
    )


class Program:
    """A function of three tensors that also uses a captured one. `inputs` makes all four afresh."""

    def __init__(self, seed, device, dtypes, length=8):
        rng = random.Random(seed)
        shape, self._device = rng.choice(SHAPES), device
        self._operands = []
        for _ in range(4):
            own = rng.choice([shape, shape, shape, shape[-1:], shape[::-1]])
            order = tuple(rng.sample(range(len(own)), len(own))) if rng.random() < 0.2 else None
            self._operands.append((own, rng.choice(dtypes), Arrangement(order, None, rng.choice([0, 0, 1]))))
        self.steps, values = [], [x.tensor for x in self.inputs(0)]
        while len(self.steps) < length:
            places = [rng.choice([len(values) - 1, *rng.choices(range(len(values)), k=2)]) for _ in range(2)]
            x, draw = values[places[0]], rng.random()
            arity = 2 if draw < 0.5 else 1
            if draw < 0.5:
                step = _binary(rng) if draw < 0.33 else _write(rng, x)
            else:
                step = (
                    _view(rng, x)
                    if draw < 0.67
                    else _unary(rng, dtypes)
                    if draw < 0.84
                    else _reduction(rng, x)
                )
            try:
                result = step(*[values[i] for i in places[:arity]])
            except (ValueError, TypeError, IndexError, OverflowError):
                continue
            if 0 < math.prod(result.shape) <= _MOST_ELEMENTS:
                self.steps.append((step, places[:arity]))
                values.append(result)
        self._results = [len(values) - 1, *rng.sample(range(len(values)), rng.randint(0, 2))]

    def inputs(self, seed):
        return [
            guarded(shape, dtype, self._device, arrangement, 4 * seed + i)
            for i, (shape, dtype, arrangement) in enumerate(self._operands)
        ]

    def function(self, captured):
        def run(*arguments):
            values = [*arguments, captured]
            for step, places in self.steps:
                values.append(step(*[values[i] for i in places]))
            return [values[i] for i in self._results]

        return run

    def check(self):
        """Twice, so that the second call is a replay, with other arguments and changed captured values."""
        eager_captured, captured = self.inputs(0)[3], self.inputs(0)[3]
        eager, compiled = self.function(eager_captured.tensor), sw.compile(self.function(captured.tensor))
        for seed in (1, 2):
            twins, given = [*self.inputs(seed)[:3], eager_captured], [*self.inputs(seed)[:3], captured]
            expected = eager(*[x.tensor for x in twins[:3]])
            actual = compiled(*[x.tensor for x in given[:3]])
            for result, right in zip(actual, expected, strict=True):
                assert result.stride() == right.stride()
                assert_same(result, np.asarray(right.cpu()))
            for x, twin in zip(given, twins, strict=True):
                x.check_holds(np.asarray(twin.tensor.cpu()))
