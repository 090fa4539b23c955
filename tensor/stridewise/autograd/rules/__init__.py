"""The gradient of each primitive, written in our own ops. `stridewise.tape.table` explains the form."""

from stridewise.autograd.rules import (
    arranging,
    custom,
    elementwise,
    indexing,
    linalg,
    losses,
    products,
    reductions,
)

__all__ = ["arranging", "custom", "elementwise", "indexing", "linalg", "losses", "products", "reductions"]
