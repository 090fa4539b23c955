"""`--all`: each function, method, operator and index form, in two sizes, three dtypes and two layouts."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from stridewise_bench.cases.case import Case, case, redrawn_extent
from stridewise_bench.cases.everything.arrays import ARRAY_ROWS
from stridewise_bench.cases.everything.elementwise import elementwise_rows
from stridewise_bench.cases.everything.layers import LAYER_ROWS
from stridewise_bench.cases.everything.rows import CLASSES, SHAPES, Row
from stridewise_bench.cases.operand import Operand

ROWS = [*elementwise_rows(), *ARRAY_ROWS, *LAYER_ROWS]


def _shapes(row: Row, size: int, seed: int | None) -> dict[str, tuple[int, ...]]:
    """Each kind of operand's shape. A seed redraws the large ones, and equal extents stay equal."""
    shapes = {kind: pair[size] for kind, pair in SHAPES.items()}
    if seed is None or not size:
        return shapes

    def redraw(extent: int) -> int:
        return redrawn_extent(extent, random.Random(f"{seed}/{row.name}/{extent}"), row.unit)

    return {kind: tuple(map(redraw, shape)) for kind, shape in shapes.items()}


def _operand(
    kind: str, shapes: dict[str, tuple[int, ...]], dtype: str, row: Row, is_crossed: bool
) -> Operand:
    shape = shapes[kind]
    if kind in "iI":
        return Operand("int64", shape, 0, min(*shapes["M"], CLASSES))
    if kind == "b":
        return Operand("bool", shape, 0, 0.5)
    low, high = row.span or ((0.1, 0.9) if "float" in dtype else (1, 8))
    return Operand(dtype, shape, low, high, gap=int(is_crossed), is_definite=kind == "P")


def _cases(row: Row, seed: int | None) -> Iterator[Case]:
    has_layout = bool(row.operands) and row.operands[0] not in "iIb"
    shapes = [_shapes(row, size, seed) for size in range(1 + row.grows)]
    for size, dtype, is_crossed in product(range(len(shapes)), row.dtypes, [False, True][: 1 + has_layout]):
        operands = [
            _operand(kind, shapes[size], dtype, row, is_crossed and not i)
            for i, kind in enumerate(row.operands or "M")
        ]
        spelled = case(
            f"{row.name}, {dtype}{', strided' * is_crossed}",
            row.source,
            *operands,
            # A tiny call is held against PyTorch, where it has one.
            numpy=row.numpy if size or not row.torch else None,
            torch=row.torch,
            reference=row.reference or row.numpy or row.source,
            reads=0,
        )
        reference = row.answer or spelled.reference
        yield replace(
            spelled,
            family=("tiny", "large")[size],
            reference=reference if row.is_checked else None,
            tolerance=row.tolerances.get(dtype),
        )


def every_case(seed: int | None = None) -> list[Case]:
    return sorted((x for row in ROWS for x in _cases(row, seed)), key=lambda x: x.family == "large")
