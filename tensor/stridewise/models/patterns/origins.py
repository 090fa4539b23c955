"""What made each tensor of a trace."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stridewise.tensor import Tensor

# Where these keep the shape and dtype, they keep the values.
_RESHAPING = ("reshape", "broadcast_to", "copy")


class Origin(NamedTuple):
    result: Tensor  # held, so that its id stays its own
    name: str
    parameters: Any
    operands: tuple[Any, ...]


Layer = tuple[Callable[..., Tensor], tuple[Tensor, ...]]  # a function that holds no tensor, and its operands


def is_number(x: Any) -> bool:
    return isinstance(x, int | float | np.floating)


def are_alike(x: Any, y: Tensor) -> bool:
    return isinstance(x, Tensor) and (x.shape, x.dtype) == (y.shape, y.dtype)


class Origins:
    def __init__(self) -> None:
        self._by_id: dict[int, Origin] = {}
        self._layers: dict[int, tuple[Tensor, Layer]] = {}

    def note(self, result: Tensor, name: str, parameters: Any, operands: tuple[Any, ...]) -> Tensor:
        if not any(x is result for x in operands):
            self._by_id[id(result)] = Origin(result, name, parameters, operands)
        return result

    def note_layer(self, result: Tensor, layer: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        """`layer(*operands)` gives the result, in place of a pattern's ops."""
        self._layers[id(result)] = result, (layer, operands)
        return result

    def layer_of(self, x: Any) -> Layer | None:
        return self._layers[id(x)][1] if id(x) in self._layers else None

    def forget(self) -> None:
        self._by_id.clear()

    def of(self, x: Any, *names: str) -> Origin | None:
        """The op that made x, if it has one of the names. Looks through ops that change nothing."""
        while (origin := self._by_id.get(id(x))) is not None and origin.name not in names:
            if origin.name not in _RESHAPING or not are_alike(origin.operands[0], x):
                return None
            x = origin.operands[0]
        return origin

    def operands(self, x: Any, *names: str) -> tuple[Any, ...]:
        origin = self.of(x, *names)
        return () if origin is None else origin.operands

    def either_way(self, x: Any, name: str) -> list[tuple[Any, ...]]:
        """The operands of a commutative op, in both orders."""
        pair = self.operands(x, name)
        return [pair, pair[::-1]] if pair else []

    def unscaled(self, x: Tensor) -> tuple[Tensor, float]:
        """x as a tensor times a positive number."""
        total = 1.0
        while True:
            factors = [(y, float(n)) for y, n in self.either_way(x, "multiply") if is_number(n)]
            factors += [(y, 1 / float(n)) for y, n in self.either_way(x, "divide")[:1] if is_number(n) and n]
            if not factors or not are_alike(factors[0][0], x) or not 0 < total * factors[0][1] < math.inf:
                return x, total
            x, total = factors[0][0], total * factors[0][1]
