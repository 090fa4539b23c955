"""Awkward inputs for a kernel, and simpler versions of one that it fails on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from stridewise.dtypes import DType, element_of
from stridewise.lab.contenders import Array
from stridewise.ops.host import asarray

# Around the widths of vectors, warps, tiles and blocks.
_SIZES = (1, 0, 2, 3, 7, 8, 9, 16, 17, 31, 32, 33, 63, 65, 100, 129, 257)
_LONG = 4099
LAYOUTS = ("contiguous", "offset", "transposed", "stepped", "reversed", "broadcast")
_MOST_SIMPLIFIED_VALUES = 64


class Case(NamedTuple):
    axes: list[list[str]]  # each operand's, as names or digits
    sizes: dict[str, int]
    layouts: tuple[str, ...]
    arrays: list[Array]

    @property
    def values(self) -> list[Array]:
        """The arrays as the kernel sees them."""
        return [
            np.broadcast_to(x[:1], x.shape) if layout == "broadcast" and x.ndim else x
            for x, layout in zip(self.arrays, self.layouts, strict=True)
        ]

    def laid_out(self, device: str | None) -> list[Any]:
        """Views into new memory: tensors on the device, or NumPy arrays if that is None."""
        return [_view(x, layout, device) for x, layout in zip(self.values, self.layouts, strict=True)]


def _view(x: Array, layout: str, device: str | None) -> Any:
    def moved(array: Array) -> Any:
        array = np.array(array, order="C")
        return array if device is None else asarray(array, device=device)

    if layout == "contiguous" or not x.ndim:
        return moved(x)
    if layout == "transposed":
        return moved(x.T).T
    if layout == "broadcast":
        row = moved(x[:1])
        return np.broadcast_to(row, x.shape) if device is None else row.expand(x.shape)
    steps = {"offset": slice(1, None), "stepped": slice(None, None, 2), "reversed": slice(None, None, -1)}[
        layout
    ]
    sizes = [{"offset": n + 1, "stepped": 2 * n}.get(layout, n) for n in x.shape]
    whole = np.full(sizes, 77, x.dtype)
    whole[(steps,) * x.ndim] = x
    return moved(whole)[(steps,) * x.ndim]


def _shape(axes: Sequence[str], sizes: dict[str, int]) -> tuple[int, ...]:
    return tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in axes)


def _special_values(dtype: DType, has_extremes: bool) -> list[Any]:
    element = element_of(dtype)
    if element.kind in "biu":
        low, high = element.bounds
        return [0, 1, max(low, -1), low, high]
    limits = ml_dtypes.finfo(dtype)
    extremes = [100, -100, limits.max, limits.min, limits.tiny, limits.smallest_subnormal] * has_extremes
    return [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, *extremes]


class Generator:
    def __init__(
        self, shapes: str, dtypes: Sequence[DType], limits: tuple[float, float] | None, seed: int
    ) -> None:
        self.axes = [part.split() for part in shapes.split(",")]
        self.names = list(dict.fromkeys(a for axes in self.axes for a in axes if not a.isdigit()))
        if len(dtypes) not in (1, len(self.axes)):
            raise ValueError(f"check: {len(dtypes)} dtypes don't fit {len(self.axes)} operands")
        self.dtypes = list(dtypes) * (len(self.axes) // len(dtypes))
        self.limits, self.random = limits, np.random.default_rng(seed)

    def _ordinary(self, shape: tuple[int, ...], dtype: DType) -> Array:
        element, random = element_of(dtype), self.random
        if element.kind in "biu":
            low, high = self.limits or (max(element.bounds[0], -9), min(element.bounds[1], 9))
            return np.array(random.integers(int(low), int(high), shape, endpoint=True), dtype)
        real, imag = (
            random.uniform(*self.limits, (2, *shape)) if self.limits else random.standard_normal((2, *shape))
        )
        return np.array(real + 1j * imag if element.kind == "c" else real).astype(dtype)

    def case(self, sizes: Sequence[int], layouts: Sequence[str] = ("contiguous",)) -> Case:
        named = dict(zip(self.names, map(int, sizes), strict=False))
        arrays = [
            self._ordinary(_shape(axes, named), dtype)
            for axes, dtype in zip(self.axes, self.dtypes, strict=True)
        ]
        return Case(self.axes, named, (*layouts, *[layouts[-1]] * len(arrays))[: len(arrays)], arrays)

    def all(self, is_special: bool, is_pointwise: bool) -> Iterator[Case]:
        """Extreme values go only where no sum mixes them, since its result would then depend on the order."""
        count, operands, random = len(self.names), len(self.axes), self.random
        small = [n for n in _SIZES if n ** max(count, 1) <= 300_000]
        yield from (self.case([n] * count) for n in small)
        for long in (0, 257, _LONG):
            yield from (
                self.case([long if i == j else 3 + 2 * i for i in range(count)]) for j in range(count)
            )
        yield from (self.case(random.choice(small[2:], count).tolist()) for _ in range(12))
        for layout in LAYOUTS[1:]:
            sizes = [(35, 33, 19)[i] if i < 3 else 3 for i in range(count)]
            for chosen in range(operands + (operands > 1)):  # each operand alone, and then all
                yield self.case(
                    sizes, [layout if chosen in (i, operands) else LAYOUTS[0] for i in range(operands)]
                )
        for share in (0.02, 0.02, 0.3, 1.0) * is_special:
            case = self.case([(35, 17)[i] if i < 2 else 3 for i in range(count)])
            for x in case.arrays:
                values = np.array(_special_values(x.dtype, is_pointwise), x.dtype)
                np.copyto(
                    x,
                    values[random.integers(len(values), size=x.shape)],
                    where=random.random(x.shape) < share,
                )
            yield case


def simpler(case: Case) -> Iterator[Case]:
    """The boldest steps first."""
    for name, size in case.sizes.items():
        for length in sorted(
            {n for n in (1, 2, size // 2, (size + 1) // 2, size - size // 8, size - 1) if 0 < n < size}
        ):
            for start in (0, size - length):
                arrays = [
                    np.asarray(
                        x[tuple(slice(start, start + length) if a == name else slice(None) for a in axes)]
                    )
                    for x, axes in zip(case.arrays, case.axes, strict=True)
                ]
                yield case._replace(sizes=case.sizes | {name: length}, arrays=arrays)
    for i, layout in enumerate(case.layouts):
        if layout != LAYOUTS[0]:
            yield case._replace(
                layouts=(*case.layouts[:i], LAYOUTS[0], *case.layouts[i + 1 :]), arrays=case.values
            )


def plainer(case: Case) -> Iterator[Case]:
    """With ones for values, a whole operand at a time and then singly."""
    for i, x in enumerate(case.arrays):
        for place in [..., *(np.ndindex(*x.shape) if x.size <= _MOST_SIMPLIFIED_VALUES else ())]:
            if (x[place] != 1).any():
                plain = x.copy()
                plain[place] = 1
                yield case._replace(arrays=[*case.arrays[:i], plain, *case.arrays[i + 1 :]])
