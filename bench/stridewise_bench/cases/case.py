"""A case: what each contender runs, on which operands, and the right answer.

A contender's spelling is one line of source over operands named a, b and c, with `xp` standing for the
library, or else a set-up function.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opt_einsum import contract_path

from stridewise_bench.cases.operand import Operand
from stridewise_bench.errors import BenchError
from stridewise_bench.results import OURS

# Takes the contender's `Library`, then the operands as NumPy arrays, and returns the call to time. That
# gives an array, or a tuple or list of them.
SetUp = Callable[..., Callable[[], Any]]

OPERAND_NAMES = "abc"
_FIXED_AXIS = "_"
_SAME = "same"
# Extents up to this are structure (RGB, xyz, a broadcast axis), so a seed leaves them alone.
_LARGEST_FIXED_EXTENT = 4
_SMALL_MATRIX_EXTENT = 16


def redrawn_extent(extent: int, rng: random.Random, unit: int = 1) -> int:
    """A multiple of `unit` that is about 0.8 to 1.25 times as large."""
    if extent <= _LARGEST_FIXED_EXTENT:
        return extent
    return round(extent * 1.25 ** rng.uniform(-1, 1) / unit) * unit


@dataclass(frozen=True)
class Case:
    name: str
    operands: tuple[Operand, ...]
    # By contender, so this names the case's peers. One that lacks the operation has no entry.
    spellings: Mapping[str, str | SetUp]
    # The right answer: NumPy source or a function, run on operands widened to double precision.
    # None where there is no one right answer, as for a random draw.
    reference: str | Callable[..., Any] | None
    # One label per axis, as in einsum; axes with one label stay equal when shapes are redrawn.
    # Without labels, axes pair up from the right, as in broadcasting. An axis labelled "_" is fixed.
    axes: str | None = None
    # The share of the operands' bytes that must be read. Zero marks a view, which moves none.
    reads: float = 1.0
    family: str = ""
    subscripts: str = ""  # of an einsum
    # The rest is for set-up functions.
    description: str = ""
    # The call changes its operands, so each contender gets copies, and its first call is the one checked.
    in_place: bool = False
    # For a long computation, whose error passes one op's. The default goes by the answer's dtype.
    tolerance: float | None = None
    # Takes the operands' shapes.
    count_flops: Callable[..., int] | None = None

    @property
    def source(self) -> str:
        ours = self.spellings[OURS]
        return ours if isinstance(ours, str) else self.description

    @property
    def shapes(self) -> str:
        return " ".join("x".join(map(str, operand.shape)) for operand in self.operands)

    @property
    def flops(self) -> int:
        """The arithmetic of a product or contraction. Other cases are bound by memory and count none."""
        if self.count_flops:
            return self.count_flops(*(operand.shape for operand in self.operands))
        # opt_einsum would count a letter that is summed first as part of a product.
        if self.subscripts and all(self.subscripts.count(x) > 1 for x in self.subscripts if x.isalpha()):
            shapes = [operand.shape for operand in self.operands]
            return int(contract_path(self.subscripts, *shapes, shapes=True)[1].opt_cost)
        if not isinstance(self.reference, str) or "@" not in self.reference:
            return 0
        extents = {
            label: extent
            for labels, operand in zip(self._labels(), self.operands, strict=True)
            for label, extent in zip(labels, operand.shape, strict=True)
        }
        return (8 if "complex" in self.operands[0].dtype else 2) * math.prod(extents.values())

    def resized(self, new_extent: Callable[[int], int]) -> Case:
        """Pass each free extent through `new_extent`, once for all the axes that must agree."""
        chosen: dict[tuple[str, int], int] = {}

        def resize(label: str, extent: int) -> int:
            if extent > _LARGEST_FIXED_EXTENT and label != _FIXED_AXIS and (label, extent) not in chosen:
                chosen[label, extent] = new_extent(extent)
            return chosen.get((label, extent), extent)

        operands = tuple(
            replace(operand, shape=tuple(map(resize, labels, operand.shape)))
            for labels, operand in zip(self._labels(), self.operands, strict=True)
        )
        return replace(self, operands=operands)

    def redrawn(self, seed: int) -> Case:
        """Fresh shapes of similar size. They depend on the seed and this case alone, not on filters."""
        rng = random.Random(f"{seed}/{self.family}/{self.name}")
        return self.resized(lambda extent: redrawn_extent(extent, rng))

    def scaled(self, factor: float) -> Case:
        """About `factor` times the elements, as evenly divisible as before. Small things stay small."""
        largest = max((operand.shape for operand in self.operands), key=math.prod)
        free_axes = sum(extent > _SMALL_MATRIX_EXTENT for extent in largest)
        if self.family == "small" or not free_axes:
            return self

        def scale(extent: int) -> int:
            unit = math.gcd(extent, _SMALL_MATRIX_EXTENT)
            return max(round(extent * factor ** (1 / free_axes) / unit), 1) * unit

        return self.resized(lambda extent: scale(extent) if extent > _SMALL_MATRIX_EXTENT else extent)

    def _labels(self) -> list[str]:
        if self.axes is not None:
            return self.axes.split(",")
        return ["stuvwxyz"[-len(operand.shape) :] for operand in self.operands]


def case(
    name: str,
    source: str,
    *operands: Operand,
    numpy: str | None = _SAME,
    torch: str | None = _SAME,
    reference: str | None = None,
    axes: str | None = None,
    reads: float = 1.0,
) -> Case:
    """A table row. Peers run `source` unless given their own spelling, or None. CuPy's is NumPy's."""
    spellings = {OURS: source}
    for peer, spelling in (("numpy", numpy), ("cupy", numpy), ("torch", torch)):
        if spelling is not None:
            spellings[peer] = source if spelling == _SAME else spelling
    return Case(name, operands, spellings, reference or spellings["numpy"], axes, reads)


def copy(name: str, view: str, operand: Operand, torch: str | None = None, reads: float = 1.0) -> Case:
    """A row that copies a view into C order."""
    source = f"{view}.contiguous()"
    numpy = f"xp.ascontiguousarray({view.replace('.permute(', '.transpose(')})"
    return case(name, source, operand, numpy=numpy, torch=torch or source, reads=reads)


def cast(name: str, operand: Operand, dtype: str) -> Case:
    return case(name, f"a.astype({dtype})", operand, torch=f"a.to({dtype})")


def reduction(name: str, op: str, operand: Operand, axis: int | tuple[int, ...] | None = None) -> Case:
    """A row that calls a reduction method."""
    # PyTorch's `max(dim)` also finds the indices, and its `var` is unbiased by default.
    torch_op = f"a{op}" if op in ("max", "min") and axis is not None else op
    torch_arguments = [] if axis is None else [f"dim={axis}"]
    if op in ("var", "std"):
        torch_arguments.append("correction=0")
    source = f"a.{op}()" if axis is None else f"a.{op}(axis={axis})"
    return case(name, source, operand, torch=f"a.{torch_op}({', '.join(torch_arguments)})")


def cumulative_sum(name: str, operand: Operand, axis: int) -> Case:
    peers = f"a.cumsum({axis})"
    return case(name, f"xp.cumulative_sum(a, axis={axis})", operand, numpy=peers, torch=peers)


def take(name: str, operand: Operand, index: Operand, reads: float = 1.0) -> Case:
    axis = index.indexes_axis
    return case(
        name,
        f"xp.take(a, b, axis={axis})",
        operand,
        index,
        torch=f"a.index_select({axis}, b)",
        axes="mn"[: len(operand.shape)] + ",i",
        reads=reads,
    )


def matmul(name: str, dtype: Callable[..., Operand], m: int, k: int, n: int, batch: int = 0) -> Case:
    if batch:
        return case(name, "a @ b", dtype(batch, m, k), dtype(batch, k, n), axes="bmk,bkn")
    return case(name, "a @ b", dtype(m, k), dtype(k, n), axes="mk,kn")


def einsum(name: str, subscripts: str, *operands: Operand, reads: float = 1.0) -> Case:
    call = f"xp.einsum({subscripts!r}, {', '.join(OPERAND_NAMES[: len(operands)])}"
    axes = subscripts.partition("->")[0]
    row = case(name, f"{call})", *operands, numpy=f"{call}, optimize=True)", axes=axes, reads=reads)
    return replace(row, subscripts=subscripts)


def in_families(tables: Mapping[str, Sequence[Case]]) -> list[Case]:
    return [replace(row, family=family) for family, rows in tables.items() for row in rows]


def select(
    cases: Sequence[Case], families: Sequence[str], fragments: Sequence[str], others: Sequence[str] = ()
) -> list[Case]:
    """The cases in any of `families` whose name contains any of `fragments`. Empty means all.

    `others` are the families that could have been asked for beside those of `cases`.
    """
    known = list(dict.fromkeys(case.family for case in cases))
    for family in families:
        if family not in known:
            choices = ", ".join(dict.fromkeys([*known, *others]))
            raise BenchError(f"no family named {family!r}; choose from {choices}")
    chosen = [
        case
        for case in cases
        if (not families or case.family in families)
        and (not fragments or any(fragment.lower() in case.name.lower() for fragment in fragments))
    ]
    if not chosen:
        raise BenchError(f"no case name contains {' or '.join(map(repr, fragments))}; see --list")
    return chosen
