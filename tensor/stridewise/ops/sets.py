"""The distinct values of a tensor, by NumPy or CuPy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from stridewise.dispatch import as_tensor
from stridewise.layout import Layout
from stridewise.ops import ranking
from stridewise.ops.borrowed import Work, borrowed, cast
from stridewise_kernels.dtypes import int64

if TYPE_CHECKING:
    from stridewise.tensor import Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


@borrowed("unique")
def _unique(extras: tuple[str, ...], x: Layout) -> Work:
    wanted = {f"return_{extra}": True for extra in extras}
    results = [(x.shape, x.element), *[(x.shape, int64)] * len(extras)]

    return Work(
        lambda xp, array: xp.unique(array, equal_nan=False, **wanted),
        results,
        is_sized_by_data=True,
        on_host=lambda array: ranking.distinct(array, extras),
    )


def _distinct(x: Any, *extras: str) -> list[Tensor]:
    x = as_tensor(x)
    element = x._layout.element
    found = _unique.unary(extras, cast(x, element.arithmetic).reshape(-1))
    results = list(found) if extras else [found]
    results[0] = cast(results[0], element)
    if "inverse" in extras:
        at = 1 + extras.index("inverse")
        results[at] = results[at].reshape(x.shape)
    return results


def unique_values(x: Any, /) -> Tensor:
    """The distinct values in ascending order. Each NaN is distinct."""
    return _distinct(x)[0]


def unique_counts(x: Any, /) -> UniqueCounts:
    """`unique_values`, and how often each occurs."""
    return UniqueCounts(*_distinct(x, "counts"))


def unique_inverse(x: Any, /) -> UniqueInverse:
    """`unique_values`, and the indices into them that rebuild x."""
    return UniqueInverse(*_distinct(x, "inverse"))


def unique_all(x: Any, /) -> UniqueAll:
    """`unique_values`, where each first occurs in the flattened x, the inverse indices and the counts."""
    return UniqueAll(*_distinct(x, "index", "inverse", "counts"))
